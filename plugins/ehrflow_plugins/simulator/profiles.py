"""How much a simulated hospital records of each patient."""

from typing import Literal

from attrs import frozen

type Layout = Literal["mimic", "mimic-iv", "warehouse"]
type Signal = Literal["normal", "random", "notes", "negated-notes", "known-risks"]
type ProfileName = Literal["small", "intensive-care", "deep-patient"]


@frozen(kw_only=True)
class Volume:
    """One kind of event."""

    per_stay: float  # mean rows, besides those that a condition names
    codes: int  # size of the vocabulary
    rare: float  # share of those rows that come from its long tail


@frozen(kw_only=True)
class Profile:
    returning: float  # share of patients with more than one stay
    stays: float  # mean stays of such a patient
    diagnoses: Volume
    procedures: Volume
    drugs: Volume
    labs: Volume

    @property
    def rows_per_patient(self) -> float:
        per_stay = sum(volume.per_stay for volume in (self.diagnoses, self.procedures, self.drugs, self.labs))
        return (1 + self.returning * (self.stays - 1)) * (per_stay + 20)


PROFILES: dict[ProfileName, Profile] = {
    "small": Profile(
        returning=0.75,
        stays=4,
        diagnoses=Volume(per_stay=0.4, codes=1500, rare=1),
        procedures=Volume(per_stay=0.4, codes=300, rare=1),
        drugs=Volume(per_stay=2, codes=400, rare=0.3),
        labs=Volume(per_stay=10, codes=300, rare=0.05),
    ),
    # With 46,520 patients: MIMIC-III's 33 million rows.
    "intensive-care": Profile(
        returning=0.12,
        stays=2.7,
        diagnoses=Volume(per_stay=4, codes=7000, rare=1),
        procedures=Volume(per_stay=3, codes=2000, rare=1),
        drugs=Volume(per_stay=66, codes=4000, rare=0.4),
        labs=Volume(per_stay=500, codes=750, rare=0.15),
    ),
    # With 704,587 patients: Deep Patient's 41,072 descriptors and 200 million pairs of patient and descriptor.
    "deep-patient": Profile(
        returning=0.95,
        stays=5,
        diagnoses=Volume(per_stay=9, codes=14000, rare=1),
        procedures=Volume(per_stay=6.5, codes=3800, rare=1),
        drugs=Volume(per_stay=16, codes=13272, rare=0.95),
        labs=Volume(per_stay=23, codes=10000, rare=0.9),
    ),
}
