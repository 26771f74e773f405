"""From images to confidences and decisions: what `Scorer`, bmc-score and bmc-fit share."""
