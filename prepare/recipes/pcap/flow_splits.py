"""`--holdout-by`: shares flows out by their key, their capture or their time."""

import numpy as np

from prepare.cache.manifest import Counts
from prepare.kernels.arrays import Integers, Records
from prepare.kernels.packets.flow_keys import digests
from prepare.recipes.holdout import GroupDealer, TimeDealer
from prepare.recipes.pcap.inputs import Inputs
from prepare.recipes.pcap.settings import Settings

Dealer = GroupDealer | TimeDealer

_FIXED_SALT = np.uint64(0)


def new_dealer(settings: Settings) -> Dealer:
    if settings.together == "time":
        return TimeDealer(settings.holdout)
    return GroupDealer(settings.holdout, settings.seed)


def dealt_by(settings: Settings, flows: Records) -> Integers:
    """What decides each flow's split."""
    if settings.together == "flow":
        return digests(flows["key"].copy(), _FIXED_SALT).view(np.int64)
    return flows["start" if settings.together == "time" else "capture"].astype(np.int64)


def scarce_classes(settings: Settings, inputs: Inputs, dealer: Dealer) -> Counts:
    """Those with too few captures or keys to reach every split."""
    groups = dealer.groups_of_small_classes().items()
    scarce = {inputs.class_name(n): count for n, count in groups if count < len(settings.splits)}
    return {"groups_of_scarce_classes": scarce} if scarce else {}
