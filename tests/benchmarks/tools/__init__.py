"""The tools that are compared. Only a tool's own process imports its adapter."""

import importlib
from dataclasses import dataclass

from tests.benchmarks.workloads import WORKLOADS

_NUMPY, _ARROW = "numpy==2.4.6", "pyarrow==27.0.0"
_DATASETS = (f"datasets==5.2.0 {_ARROW} {_NUMPY}",)
_GRAIN = (f"grain==0.2.19 array-record==0.10.0 {_NUMPY}",)
_LANCE = (f"pylance==15.0.0 {_ARROW} {_NUMPY}",)
# LitData asks for torchvision too, which only its own decoding needs and which would bring another build of torch.
_LITDATA = (
    f"torch==2.13.0 {_NUMPY}",
    "boto3==1.45.8 lightning-utilities==0.15.3 obstore==0.12.1 requests==2.34.2 tifffile==2026.3.3 tqdm==4.70.2",
    "pillow==13.0.0",
    "--no-deps litdata==0.2.76",
)


@dataclass(frozen=True)
class Tool:
    name: str
    label: str
    adapter: str  # module.Class, in this package
    distribution: str | None  # whose version is reported
    installs: tuple[str, ...] = ()  # a `pip install` each; a tool with none runs beside snapshot
    workloads: tuple[str, ...] = tuple(WORKLOADS)

    def adapter_for(self, workload):
        module, name = self.adapter.split(".")
        return getattr(importlib.import_module(f"{__name__}.{module}"), name)(workload)


OURS = (
    Tool("snapshot", "snapshot", "ours.Snapshot", "snapshot-data"),
    Tool("snapshot-raw", "snapshot, uncompressed", "ours.Uncompressed", "snapshot-data"),
)
PEERS = (
    Tool("parquet", "Parquet", "parquet.Parquet", "pyarrow"),
    Tool("lance", "Lance", "lance.Lance", "pylance", _LANCE),
    Tool("datasets", "Hugging Face", "huggingface.HuggingFace", "datasets", _DATASETS),
    Tool(
        "datasets-usual",
        "Hugging Face, usual calls",
        "huggingface.UsualCalls",
        "datasets",
        _DATASETS,
        ("text", "gpt2"),
    ),
    Tool("litdata", "LitData", "litdata.LitData", "litdata", _LITDATA),
    Tool("grain", "Grain", "grain.Grain", "grain", _GRAIN),
    Tool("tfdata", "tf.data", "tfdata.TfData", "tensorflow-cpu", (f"tensorflow-cpu==2.22.0 {_NUMPY}",)),
)
PLAIN = Tool("plain", "plain write and fsync", "plain.PlainWrite", None, workloads=("blobs",))

TOOLS = {tool.name: tool for tool in (*OURS, *PEERS, PLAIN)}
USUAL_TOOLS = ["snapshot", "parquet", "lance", "datasets", "litdata", "plain"]  # the other peers are never the best

PACKERS = {
    "snapshot": Tool("snapshot", "snapshot", "packers.Snapshot", "snapshot-data"),
    "litdata": Tool("litdata", "LitData", "packers.LitData", "litdata", _LITDATA),
}

STREAMERS = {
    tool.name: tool
    for tool in (
        Tool("snapshot", "snapshot", "streamers.Snapshot", "snapshot-data"),
        Tool("defaults", "snapshot, with its defaults", "streamers.SnapshotByDefault", "snapshot-data"),
        Tool("litdata", "LitData", "streamers.LitData", "litdata", _LITDATA),
        Tool("lance", "Lance", "streamers.Lance", "pylance", _LANCE),
    )
}

# Its requirements are named one by one, so that none brings another build of torch.
_LHOTSE = (
    f"torch==2.13.0 {_NUMPY}",
    "audioread==3.1.0 click==8.5.1 cytoolz==1.2.0 intervaltree==3.2.1 packaging==26.4 pyyaml==6.0.5",
    "soundfile==0.14.0 tabulate==0.10.0 tqdm==4.70.2 urllib3==2.8.1",
    "--no-deps lhotse==1.33.0",
)
LHOTSE = Tool("lhotse", "Lhotse", "", "lhotse", _LHOTSE)
