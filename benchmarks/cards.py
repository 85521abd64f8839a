"""Descriptions of GPUs, from NVIDIA's data sheets, for XLA to compile for where there is none."""

from typing import Any, NamedTuple

from jax.experimental import topologies

_DESCRIPTION = """
gpu_device_info {{
  cuda_compute_capability {{ {capability} }}
  core_count: {cores}
  fpus_per_core: {units_a_core}
  threads_per_core_limit: {threads_a_core}
  shared_memory_per_core: {shared_bytes}
  shared_memory_per_block_optin: {shared_bytes}
  l2_cache_size: {cache_bytes}
  device_memory_size: {memory_bytes}
  memory_bandwidth: {bytes_a_second}
  clock_rate_ghz: {clock_ghz}
  shared_memory_per_block: 49152
  threads_per_warp: 32
  threads_per_block_limit: 1024
  registers_per_core_limit: 65536
  registers_per_block_limit: 65536
  block_dim_limit_x: 2147483647
  block_dim_limit_y: 65535
  block_dim_limit_z: 65535
  thread_dim_limit_x: 1024
  thread_dim_limit_y: 1024
  thread_dim_limit_z: 64
  driver_version: "12.8.0"
  runtime_version: "12.8.0"
  compile_time_toolkit_version: "12.8.0"
  dnn_version: "9.10.0"
}}
platform_name: "CUDA"
device_description_str: "{name}"
"""


class Card(NamedTuple):
    name: str
    capability: str
    cores: int
    units_a_core: int
    threads_a_core: int
    shared_bytes: int
    cache_bytes: int
    memory_bytes: int
    bytes_a_second: int
    clock_ghz: float

    @property
    def limit(self) -> float:
        """What JAX takes of the memory by default."""
        return 0.75 * self.memory_bytes

    def devices(self, number: int = 1) -> list[Any]:
        return topologies.get_topology_desc(
            platform="cuda",
            target_config=_DESCRIPTION.format(**self._asdict()),
            topology=f"1x1x{number}",
        ).devices


T4 = Card(
    name="T4",
    capability="major: 7 minor: 5",
    cores=40,
    units_a_core=64,
    threads_a_core=1024,
    shared_bytes=64 * 2**10,
    cache_bytes=4 * 2**20,
    memory_bytes=15_000 * 2**20,  # Of 16 GB, after error correction and the driver.
    bytes_a_second=320 * 10**9,
    clock_ghz=1.59,
)
H100 = Card(
    name="H100",
    capability="major: 9 feature_extension: ACCELERATED_FEATURES",
    cores=132,
    units_a_core=128,
    threads_a_core=2048,
    shared_bytes=227 * 2**10,
    cache_bytes=50 * 2**20,
    memory_bytes=79 * 2**30,
    bytes_a_second=3350 * 10**9,
    clock_ghz=1.98,
)
