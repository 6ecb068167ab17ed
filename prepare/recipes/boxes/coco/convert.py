"""Converts a set in COCO's format: a JSON file for each split, and a folder of its images."""

from prepare.engine.recipe import Found
from prepare.recipes.boxes.coco.settings import Settings
from prepare.recipes.boxes.recipe import BoxesRecipe, ImageSplit
from prepare.recipes.function import public_function


class Coco(Settings, BoxesRecipe):
    def find(self) -> Found[ImageSplit]:
        return self.find_as("coco", "coco")


coco = public_function("coco", Coco)
