"""One page, complete in itself, on which a person looks through scored images."""

from bmc.review.page import MOST_IMAGES, Review, next_classes, require_fitting, write_page

__all__ = ["MOST_IMAGES", "Review", "next_classes", "require_fitting", "write_page"]
