"""What is known of the benchmarks of scenes: their paths, their classes and their splits."""

import re

_S3DIS = "ceiling floor wall beam column window door table chair sofa bookcase board clutter"
S3DIS_NAMES = {name: name for name in _S3DIS.split()} | {"stairs": "clutter"}
S3DIS_OBJECT = re.compile(r"(?:^|/)(Area_\d+/[^/]+)/Annotations/([^/]+)\.txt$", re.IGNORECASE)
S3DIS_DUPLICATE = "Area_5/office_36/Annotations/wall_3 (1).txt"
S3DIS_VAL = "Area_5*"
S3DIS_COLUMNS = ("x", "y", "z", "r", "g", "b")
S3DIS_WHOLE_ROOM = re.compile(r"(?:^|/)(Area_\d+/[^/]+)/[^/]+\.txt$", re.IGNORECASE)
S3DIS_EXTRA = re.compile(rf"_alignmentAngle\.txt$|{re.escape(S3DIS_DUPLICATE)}$", re.IGNORECASE)

# A scene's meshes. The one with labels is painted by class.
SCANNET_MESH = re.compile(r"(.*)_vh_clean(?:_2)?(\.labels)?\.ply", re.IGNORECASE)

KITTI_FOLDERS = ("velodyne", "velodyne_reduced")  # Their `.bin` files have four columns.
KITTI_FILE = re.compile(r"(?:^|/)sequences/(\d\d)/(velodyne|labels)/([^/]+)\.(?:bin|label)$")
KITTI_EXTRA = re.compile(r"/sequences/\d\d/voxels/|/poses/\d\d\.txt$|\.label$")
KITTI_CLASSES = {  # With their ids. The first is the one that predictions are written as.
    "car": (10, 252),
    "bicycle": (11,),
    "motorcycle": (15,),
    "truck": (18, 258),
    "other-vehicle": (20, 13, 16, 256, 257, 259),
    "person": (30, 254),
    "bicyclist": (31, 253),
    "motorcyclist": (32, 255),
    "road": (40, 60),
    "parking": (44,),
    "sidewalk": (48,),
    "other-ground": (49,),
    "building": (50,),
    "fence": (51,),
    "vegetation": (70,),
    "trunk": (71,),
    "terrain": (72,),
    "pole": (80,),
    "traffic-sign": (81,),
    "ignore": (0, 1, 52, 99),
}


def kitti_split(sequence: int) -> str:
    if sequence > 10:
        return "test"
    return "val" if sequence == 8 else "train"
