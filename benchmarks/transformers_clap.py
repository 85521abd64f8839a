"""The peer for embedding with CLAP: Transformers' feature extractor and audio tower, in batches.

Run as `python -m benchmarks.transformers_clap ENGINE RECORDING OUTPUT`. It imports no JAX, and
leaves out the text model and the three copies of each spectrogram that only fusion would read.
"""

import sys

import numpy as np
import soundfile
import soxr
import torch
from transformers import ClapAudioModelWithProjection, ClapFeatureExtractor

REPOSITORY, RATE, CLIP_S, BATCH = "laion/clap-htsat-fused", 48_000, 5, 8


def main(engine: str, recording: str, output: str) -> None:
    """`engine` is a name from `measure.peer_name`."""
    dtype = torch.bfloat16 if "bfloat16" in engine else torch.float32
    extractor = ClapFeatureExtractor.from_pretrained(REPOSITORY)
    tower = ClapAudioModelWithProjection.from_pretrained(REPOSITORY, dtype=dtype).eval()
    # The same as `is_longer=False` for every clip, without a branch that would break the graph.
    encoder = tower.audio_model.audio_encoder
    encoder.enable_fusion = encoder.patch_embed.enable_fusion = False
    if "compiled" in engine:
        tower = torch.compile(tower, dynamic=False, options={"freezing": True})

    embeddings = []
    with soundfile.SoundFile(recording) as file, torch.no_grad():
        for block in file.blocks(BATCH * CLIP_S * file.samplerate, dtype="float32"):
            sound = (
                block if file.samplerate == RATE else soxr.resample(block, file.samplerate, RATE)
            )
            clips = sound[: len(sound) - len(sound) % (CLIP_S * RATE)].reshape(-1, CLIP_S * RATE)
            if len(clips):
                mels = extractor(list(clips), sampling_rate=RATE)["input_features"]
                features = np.stack([mel[:1] for mel in mels])
                if "compiled" in engine:  # A shorter last batch would be compiled anew.
                    features = np.resize(features, (BATCH, *features.shape[1:]))
                projected = tower(torch.from_numpy(features).to(dtype)).audio_embeds
                projected = projected[: len(clips)].float()
                embeddings.append(torch.nn.functional.normalize(projected, dim=1).numpy())
    np.save(output, np.concatenate(embeddings))


if __name__ == "__main__":
    main(*sys.argv[1:])
