"""The peer for whole jobs: librosa's features, computed once, then a twin trained in PyTorch.

Run as `python -m benchmarks.usual_training NETWORK FOLDER OUTPUT EPOCHS REPEATS`. With the network
`none` it only cuts and stores the clips. It imports no JAX.
"""

import copy
import functools
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import librosa
import numpy as np

from benchmarks import references

RATE = 22_050


def _vectors(clips: np.ndarray) -> np.ndarray:
    return np.hstack(list(references.vector_parts(clips).values()))


def _read(network: str, output: Path, path: Path) -> np.ndarray:
    sound, length = librosa.load(path, sr=RATE)[0], RATE * (3 if network == "cnn_lstm" else 5)
    clips = sound[: len(sound) // length * length].reshape(-1, length)
    clips = clips - clips.mean(1, keepdims=True)
    if network == "none":
        np.save(output / path.stem, clips)
        return clips[:, :0]
    return (_vectors if network == "cnn_lstm" else references.cm3f)(clips).astype(np.float32)


def _train(
    network: str, x: np.ndarray, y: np.ndarray, files: np.ndarray, epochs: int, repeats: int
) -> str:
    import torch
    from sklearn.metrics import classification_report
    from sklearn.model_selection import GroupShuffleSplit

    from benchmarks.twins import bahtnet, cnn_lstm, training

    # Compiling pays for the CNN-LSTM. For BAHTNet it costs more than a few epochs win back.
    small = network == "cnn_lstm"
    build = functools.partial(cnn_lstm.CNNLSTM if small else bahtnet.BAHTNet, y.max() + 1)
    twin, batch_size = build().to(memory_format=torch.channels_last), 64 if small else 16
    raw, labels, reports = torch.from_numpy(x), torch.from_numpy(y), []
    features = raw.clone()
    optimizer = (
        torch.optim.Adam(twin.parameters(), fused=True)
        if small
        else training.Lion(twin.parameters(), 4e-4)
    )
    objective = training.cross_entropy if small else bahtnet.objective
    bfloat16 = not small and training.cpu_has_bfloat16()
    epoch = training.epoch_runner(
        twin,
        objective,
        optimizer,
        features,
        labels,
        batch_size,
        compiled=small,
        graphed=False,
        bfloat16=bfloat16,
    )

    @torch.no_grad()
    @training.half_precision("cpu", bfloat16)
    def predict(rows: np.ndarray) -> np.ndarray:
        twin.eval()
        batches = (features if small else features.permute(0, 3, 1, 2))[rows].split(batch_size)
        return torch.cat([twin(batch).argmax(1) for batch in batches]).numpy()

    for rest, test in GroupShuffleSplit(repeats, test_size=0.2, random_state=0).split(x, y, files):
        parts = next(
            GroupShuffleSplit(1, test_size=0.1, random_state=0).split(rest, groups=files[rest])
        )
        (train, validation), axes = (rest[part] for part in parts), (0,) if small else (0, 2)
        features.copy_(
            (raw - raw[train].mean(axes, keepdim=True)) / raw[train].std(axes, keepdim=True)
        )
        for parameter in (fresh := build()).parameters():
            if not small and parameter.ndim > 1:  # The twin's KAN starts at zero.
                torch.nn.init.uniform_(parameter, -0.05, 0.05)
        twin.load_state_dict(fresh.state_dict())
        optimizer.state.clear()
        best = -1.0, None
        for _ in range(epochs):
            twin.train()
            epoch(torch.from_numpy(train))
            if (accuracy := np.mean(predict(validation) == y[validation])) > best[0]:
                best = accuracy, copy.deepcopy(twin.state_dict())
        twin.load_state_dict(best[1])
        reports.append(classification_report(y[test], predict(test), zero_division=0))
    return "\n".join(reports)


def main(network: str, folder: str, output: str, epochs: str = "0", repeats: str = "0") -> None:
    paths = sorted(Path(folder).glob("*/*.wav"))
    Path(output).mkdir(exist_ok=True)
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        by_file = list(pool.map(functools.partial(_read, network, Path(output)), paths))
    if network != "none":
        files = np.repeat(np.arange(len(paths)), [len(own) for own in by_file])
        labels = np.unique([path.parent.name for path in paths], return_inverse=True)[1][files]
        report = _train(network, np.concatenate(by_file), labels, files, int(epochs), int(repeats))
        Path(output, "report.txt").write_text(report)


if __name__ == "__main__":
    main(*sys.argv[1:])
