"""Link the ImageNet photographs that show none of CIFAR-10's classes into one folder.

    python scripts/other_classes.py IMAGENET/val FOLDER

They serve as real out-of-distribution images. Every animal and vehicle is left out.
"""

import argparse
from pathlib import Path

from timm.data import ImageNetInfo

ANIMALS = range(398)
# Vehicles and their parts, and things that are mostly photographed on or with an animal.
RELATED = """403 404 405 407 408 436 466 468 472 475 479 484 510 511 537 547 554 555 561 565 569 573
575 576 581 586 595 603 609 625 627 628 654 656 660 661 665 670 675 676 690 693 694 705 717 724 734
751 757 779 780 802 803 814 817 820 829 833 847 850 856 864 866 867 871 874 895 908 913 914"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path, help="a folder with one subfolder a WordNet id")
    parser.add_argument("destination", type=Path)
    options = parser.parse_args()
    options.destination.mkdir(parents=True, exist_ok=True)
    excluded = {*ANIMALS, *map(int, RELATED.split())}
    for index, wordnet_id in enumerate(ImageNetInfo().label_names()):
        for photo in () if index in excluded else options.source.glob(f"{wordnet_id}/*"):
            if not (link := options.destination / photo.name).is_symlink():
                link.symlink_to(photo.resolve())


if __name__ == "__main__":
    main()
