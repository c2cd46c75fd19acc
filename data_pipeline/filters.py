"""The five ratio filters that back-translated pairs must pass (Roque et al. 2024). Tokens are words here."""

import dataclasses


@dataclasses.dataclass(frozen=True)
class RatioFilters:
    """The most that is allowed of each measure. `configs/default.py` explains them, under `filters`."""

    sentence_length: float
    token_length: float
    characters_per_token: float
    token_ratio: float
    length_ratio: float

    @classmethod
    def names(cls) -> list[str]:
        """All reasons for rejection, in the order that they are tried."""
        return ["blank", *(field.name for field in dataclasses.fields(cls))]

    def reject_sentence(self, text: str) -> str | None:
        """The first filter that one normalised side fails, if any."""
        if not (sizes := list(map(len, text.split()))):
            return "blank"
        return self._first_exceeded(
            sentence_length=len(sizes), token_length=max(sizes), characters_per_token=sum(sizes) / len(sizes)
        )

    def reject_pair(self, source: str, target: str) -> str | None:
        """The first filter that a normalised pair fails, if any."""
        return (
            self.reject_sentence(source)
            or self.reject_sentence(target)
            or self._first_exceeded(
                token_ratio=_ratio(len(source.split()), len(target.split())),
                length_ratio=_ratio(len(source), len(target)),
            )
        )

    def _first_exceeded(self, **measures: float) -> str | None:
        return next((name for name, value in measures.items() if value > getattr(self, name)), None)


def _ratio(first: int, second: int) -> float:
    return max(first, second) / min(first, second)
