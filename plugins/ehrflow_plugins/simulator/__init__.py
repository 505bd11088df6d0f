"""A synthetic hospital, in the file layout of a real source. Accuracy on it is no evidence for a method."""

from ehrflow_plugins.simulator.hospital import DEMO_PATIENTS, write_hospital
from ehrflow_plugins.simulator.profiles import PROFILES, Profile, Volume

__all__ = ["DEMO_PATIENTS", "PROFILES", "Profile", "Volume", "write_hospital"]
