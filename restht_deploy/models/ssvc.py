"""SSVC: an LSTM encoder and decoder, with stacked attention and the spatial hard pull."""

import torch
from torch import Tensor, nn

from restht_deploy.models.base import CaptionModel, Tensors
from restht_deploy.models.settings import Settings

_ENCODER_LAYERS = 2


class LstmCell(nn.Module):
    """From plain products, so that it exports as operators that every back end has."""

    def __init__(self, size: int, cells: int) -> None:
        super().__init__()
        self.cells = cells
        self.gates = nn.Linear(size + cells, 4 * cells)

    def forward(self, inputs: Tensor, hidden: Tensor, cell: Tensor) -> tuple[Tensor, Tensor]:
        admit, keep, new, emit = self.gates(torch.cat([inputs, hidden], -1)).chunk(4, -1)
        cell = keep.sigmoid() * cell + admit.sigmoid() * new.tanh()
        return emit.sigmoid() * cell.tanh(), cell

    def read(self, frames: list[Tensor]) -> tuple[list[Tensor], Tensor]:
        """Every hidden state, and the last cell state."""
        hidden = cell = frames[0].new_zeros(frames[0].shape[0], self.cells)
        states = []
        for frame in frames:
            hidden, cell = self(frame, hidden, cell)
            states.append(hidden)
        return states, cell


class BidirectionalLstm(nn.Module):
    def __init__(self, size: int, cells: int) -> None:
        super().__init__()
        self.ahead, self.back = LstmCell(size, cells), LstmCell(size, cells)

    def forward(self, frames: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """-> outputs [batch, frames, 2 * cells], and both directions' last hidden and cell."""
        ahead, ahead_cell = self.ahead.read(list(frames.unbind(1)))
        back, back_cell = self.back.read(list(frames.unbind(1))[::-1])
        outputs = torch.cat([torch.stack(ahead, 1), torch.stack(back[::-1], 1)], -1)
        return outputs, torch.cat([ahead[-1], back[-1]], -1), torch.cat([ahead_cell, back_cell], -1)


class Attention(nn.Module):
    """Equations 1 and 2."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.hidden, self.score = nn.Linear(2 * width, width), nn.Linear(width, 1)

    def forward(self, outputs: Tensor, state: Tensor) -> Tensor:
        paired = torch.cat([outputs, state[:, None].expand_as(outputs)], -1)
        return (self.score(self.hidden(paired).tanh()).softmax(1) * outputs).sum(1)


class Ssvc(CaptionModel):
    def __init__(self, settings: Settings, vocabulary_size: int) -> None:
        super().__init__(settings)
        s, cells = settings, 2 * settings.encoder_cells
        self.dense = nn.Linear(s.appearance_size, s.dense_width)
        self.encoder = nn.ModuleList(
            BidirectionalLstm(size, s.encoder_cells) for size in (s.dense_width, cells)
        )
        # Without stacking, only the last layer is attended to.
        attended = range(0 if s.stacked_attention else _ENCODER_LAYERS - 1, _ENCODER_LAYERS)
        self.attention = nn.ModuleDict({f"layer{layer}": Attention(cells) for layer in attended})
        self.stack = nn.Linear(len(attended) * cells, cells) if s.stacked_attention else None
        pulled_from = s.global_keyframes * s.dense_width
        self.hard_pull = nn.Linear(pulled_from, s.hard_pull) if s.hard_pull else None
        self.embedding = nn.Embedding(vocabulary_size, s.width)
        self.decoder = LstmCell(s.width + cells + s.hard_pull, cells)
        self.output = nn.Linear(cells, vocabulary_size)
        self.dropout = nn.Dropout(s.dropout)

    @property
    def words(self) -> nn.Embedding:
        return self.embedding

    def start(self, window: Tensors) -> Tensors:
        frames = self.dense(self.dropout(self.standardised(window)["appearance"])).relu()
        state, outputs = {}, frames
        for layer, lstm in enumerate(self.encoder):
            outputs, state["hidden"], state["cell"] = lstm(self.dropout(outputs))
            if f"layer{layer}" in self.attention:
                state[f"layer{layer}"] = outputs
        if self.hard_pull is not None:
            state["pulled"] = self.hard_pull(self.dropout(frames).flatten(1)).relu()
        return state

    def context(self, state: Tensors) -> Tensor:
        parts = [attend(state[name], state["hidden"]) for name, attend in self.attention.items()]
        if self.stack is not None:
            parts = [self.stack(torch.cat(parts, -1)).relu()]  # equation 3
        return torch.cat([*parts, state["pulled"]] if self.hard_pull is not None else parts, -1)

    def _advance(self, embedded: Tensor, state: Tensors) -> Tensors:
        inputs = self.dropout(torch.cat([embedded, self.context(state)], -1))
        hidden, cell = self.decoder(inputs, state["hidden"], state["cell"])
        return state | {"hidden": hidden, "cell": cell}

    def step(self, tokens: Tensor, state: Tensors) -> tuple[Tensor, Tensors]:
        state = self._advance(self.embedding(tokens), state)
        return self.output(state["hidden"]), state

    def forward(
        self, window: Tensors, tokens: Tensor, wanted: Tensor, word_weights: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        state = {k: v.repeat_interleave(tokens.shape[1], 0) for k, v in self.start(window).items()}
        hidden = []
        # One lookup, since each would have a gradient as large as the whole table.
        for column in self.embedding(tokens).flatten(0, 1).unbind(1):
            state = self._advance(column, state)
            hidden.append(state["hidden"])
        logits = self.output(self.dropout(torch.stack(hidden, 1)[wanted.flatten(0, 1)]))
        return logits, logits.new_zeros(())
