"""The eleven models, each a wiring of the same parts."""

from dataclasses import dataclass

from ctrflow.layout import Layout


@dataclass(frozen=True)
class Wiring:
    linear: bool = False
    pairs: bool = False
    deep: bool = False
    inner_products: bool = False
    outer_products: bool = False
    own_deep_vectors: bool = False
    deep_sees_crosses: bool = True
    starts_from_fm: bool = False


WIRINGS = {
    "lr": Wiring(linear=True),
    "fm": Wiring(linear=True, pairs=True),
    "dnn": Wiring(deep=True),
    "fnn": Wiring(deep=True, starts_from_fm=True),
    "ipnn": Wiring(deep=True, inner_products=True),
    "opnn": Wiring(deep=True, outer_products=True),
    "pnn": Wiring(deep=True, inner_products=True, outer_products=True),
    "lr_dnn": Wiring(linear=True, deep=True),
    "wide_deep": Wiring(linear=True, deep=True, deep_sees_crosses=False),
    "fm_dnn": Wiring(linear=True, pairs=True, deep=True, own_deep_vectors=True),
    "deepfm": Wiring(linear=True, pairs=True, deep=True),
}


@dataclass(frozen=True)
class Architecture:
    """A row of the table is the weight w, then the FM's vector, then the MLP's if it has its own."""

    name: str = "deepfm"
    embedding_dim: int = 10
    hidden: tuple[int, ...] = (256, 128)
    activation: str = "relu"
    dropout: float = 0.0
    batch_norm: bool = False

    @property
    def wiring(self) -> Wiring:
        return WIRINGS[self.name]

    @property
    def pair_dim(self) -> int:
        return self.embedding_dim * self.wiring.pairs

    @property
    def vector_dim(self) -> int:
        wiring = self.wiring
        return self.embedding_dim * ((wiring.pairs or wiring.deep) + wiring.own_deep_vectors)

    def deep_fields(self, layout: Layout) -> int:
        hidden_crosses = 0 if self.wiring.deep_sees_crosses else len(layout.of_kind("cross"))
        return len(layout.fields) - hidden_crosses

    def deep_inputs(self, layout: Layout) -> int:
        fields, k = self.deep_fields(layout), self.embedding_dim
        inner = fields * (fields - 1) // 2 * self.wiring.inner_products
        return fields * k + inner + k * k * self.wiring.outer_products
