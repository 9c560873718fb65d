"""The schema of fitted transforms. Only this module maps it to the keys of formulaic's state."""

from typing import Any

from stanreg.formula.evaluation import TransformState
from stanreg.serialization.schema.entries import Document, decode_entries, encode_entries

_BOUNDED_KNOTS = {"lower_bound": "lower_bound", "upper_bound": "upper_bound", "knots": "knots"}
# For each kind of transform, the state's key by the schema's key.
_STATE_KEYS = {
    "stateless": {},
    "comparison": {"levels": "levels"},
    "standardization": {"center": "center", "scale": "scale", "ddof": "ddof"},
    "orthogonal_polynomial": {"recurrence_centers": "alpha", "squared_norms": "norms2"},
    "b_spline": _BOUNDED_KNOTS,
    "cubic_spline": _BOUNDED_KNOTS | {"constraints": "constraints", "cyclic": "cyclic"},
}


def encode_transforms(state: TransformState) -> list[Document]:
    """Return an entry for each transform in `state`, named by the text of its call."""
    return encode_entries(state, _encode_transform)


def decode_transforms(entries: list[Document]) -> TransformState:
    """Invert `encode_transforms`."""
    return decode_entries(entries, _decode_transform)


def _encode_transform(state: dict[str, Any]) -> Document:
    for kind, state_keys in _STATE_KEYS.items():
        if state.keys() == set(state_keys.values()):
            values = {key: state[state_key] for key, state_key in state_keys.items()}
            if kind == "orthogonal_polynomial":
                values = {
                    key: [by_degree[degree] for degree in range(len(by_degree))]
                    for key, by_degree in values.items()
                }
            return {"kind": kind, **values}
    raise NotImplementedError(f"The saved format has no transform with the state {sorted(state)}.")


def _decode_transform(document: Document) -> dict[str, Any]:
    state = {state_key: document[key] for key, state_key in _STATE_KEYS[document["kind"]].items()}
    if document["kind"] == "orthogonal_polynomial":
        return {key: dict(enumerate(values)) for key, values in state.items()}
    if document["kind"] == "comparison":
        return {key: tuple(levels) for key, levels in state.items()}
    return state
