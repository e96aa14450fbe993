"""What a producer can record about an event beside its time, under one name for all producers.

A key is there only if the trace recorded it. Values are as the file had them, so check their types.
"""

from typing import Any, Literal

OperatorField = Literal[
    "shapes", "dtypes", "strides", "values", "stack", "module", "op_type", "op_id", "recorded_at"
]
CaptureField = Literal["layers"]  # of a captured operator: the name and class of each
WorkField = Literal["output_shapes", "output_dtypes", "flops", "moved_bytes"]
GraphNodeField = Literal[
    "long_name",
    "hlo_op",
    "hlo_module",
    "hlo_category",
    "tf_op",
    "provider",
    "node_index",
    "node",
    "kernel",
]
LaunchField = Literal["grid", "block", "blocks_per_sm", "warps_per_sm", "occupancy", "context"]
ResourceField = Literal[
    "registers",
    "shared_memory",
    "static_shared_memory",
    "local_memory_per_thread",
    "local_memory_total",
]
QueueField = Literal[
    "callback_id", "queued", "submitted", "completed", "waits_on_stream", "waits_on_correlation"
]
CopyField = Literal["bytes", "value", "copy_kind", "src_kind", "dst_kind", "memory_kind"]
CollectiveField = Literal["collective", "dtype", "elements_in", "elements_out"]
NvtxField = Literal["seq", "sizes", "input_op_ids"]
GroupField = Literal["group", "group_size", "group_ranks", "source_rank", "destination_rank"]

Field = (
    OperatorField
    | CaptureField
    | WorkField
    | GraphNodeField
    | LaunchField
    | ResourceField
    | QueueField
    | CopyField
    | NvtxField
    | CollectiveField
    | GroupField
)
Details = dict[Field, Any]
