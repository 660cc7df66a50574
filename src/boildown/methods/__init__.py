"""Distillation methods: one file each, holding its mathematics and its settings."""

from boildown.core.contracts import Method
from boildown.methods.dc import DC, DSA
from boildown.methods.dm import DM
from boildown.methods.frepo import FRePo
from boildown.methods.kip import KIP
from boildown.methods.mtt import MTT
from boildown.methods.rfad import RFAD

METHODS: dict[str, type[Method]] = {
    "frepo": FRePo,
    "kip": KIP,
    "rfad": RFAD,
    "dc": DC,
    "dsa": DSA,
    "dm": DM,
    "mtt": MTT,
}
