"""The CNN-LSTM in PyTorch."""

import torch
from torch import Tensor, nn


class SigmoidLSTM(nn.Module):
    """The paper's cell, which `nn.LSTM` cannot compute. torch.compile would skip a subclass."""

    def __init__(self, inputs: int, hidden_size: int):
        super().__init__()
        self.hidden_size = hidden_size
        for name, parameter in nn.LSTM(inputs, hidden_size).named_parameters():
            self.register_parameter(name, parameter)

    def forward(self, x: Tensor) -> tuple[Tensor, None]:
        drives = nn.functional.linear(x, self.weight_ih_l0, self.bias_ih_l0 + self.bias_hh_l0)
        hidden = cell = x.new_zeros(x.shape[1], self.hidden_size)
        for drive in drives:
            gates = torch.addmm(drive, hidden, self.weight_hh_l0.T).sigmoid()
            admit, forget, candidate, emit = gates.chunk(4, dim=1)
            cell = torch.addcmul(forget * cell, admit, candidate)
            hidden = emit * cell.sigmoid()
        return hidden[None], None


class CNNLSTM(nn.Module):
    def __init__(self, num_classes: int, activation: str = "sigmoid"):
        super().__init__()
        self.convs = nn.Sequential(
            nn.Conv1d(1, 64, 3),
            nn.MaxPool1d(3),
            nn.ReLU(),
            nn.Conv1d(64, 128, 3),
            nn.MaxPool1d(3),
            nn.ReLU(),
            nn.Dropout(0.25),
        )
        self.lstm = (SigmoidLSTM if activation == "sigmoid" else nn.LSTM)(128, 32)
        self.head = nn.Sequential(nn.Dropout(0.25), nn.Linear(32, num_classes))

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.lstm(self.convs(x[:, None]).permute(2, 0, 1))[0][-1])
