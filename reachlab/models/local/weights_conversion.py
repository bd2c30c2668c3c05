"""Write a SmolLM2 checkpoint as a GGUF, a few rows at a time and without torch."""

from collections.abc import Callable
from math import prod
from pathlib import Path
from typing import Any, BinaryIO

import gguf
import numpy as np
import orjson
from numpy.typing import NDArray

_TensorType = gguf.GGMLQuantizationType
_ROWS_PER_CHUNK = 64  # Small enough to stay in the processor's cache.


def convert_checkpoint(checkpoint: Path, target: Path, on_bytes: Callable[[int], object]) -> None:
    """Quantize the bfloat16 weights in the directory `checkpoint` to Q8_0. `on_bytes` receives progress."""
    config = orjson.loads((checkpoint / "config.json").read_bytes())
    writer = gguf.GGUFWriter(target, "llama")
    _write_architecture_metadata(writer, config)
    _write_tokenizer_metadata(writer, checkpoint, config)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    head_counts = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}

    with (checkpoint / "model.safetensors").open("rb") as source:
        tensors = orjson.loads(source.read(int.from_bytes(source.read(8), "little")))
        tensors.pop("__metadata__", None)
        data_offset = source.tell()
        for name, tensor in tensors.items():
            shape = tensor["shape"]
            tensor_type = _TensorType.F32 if len(shape) == 1 else _TensorType.Q8_0
            tensor["stored"] = tensor_type
            writer.add_tensor_info(
                str(names.get_name(name, try_suffixes=[".weight"])),
                shape,
                np.dtype(np.float32),
                prod(gguf.quant_shape_to_byte_shape(shape, tensor_type)),
                tensor_type,
            )
        try:
            writer.write_header_to_file()
            writer.write_kv_data_to_file()
            writer.write_ti_data_to_file()
            for name, tensor in tensors.items():
                start_offset, end_offset = tensor["data_offsets"]
                source.seek(data_offset + start_offset)
                data = _read_quantized_tensor(source, tensor["shape"], tensor["stored"])
                if head_count := head_counts.get(name.split(".")[-2]):
                    # llama.cpp rotates neighbouring rows, where transformers pairs the halves of a head.
                    data = data.reshape(head_count, 2, -1, data.shape[1]).swapaxes(1, 2).reshape(data.shape)
                writer.write_tensor_data(data)
                on_bytes(end_offset - start_offset)
        finally:
            writer.close()


def _read_quantized_tensor(source: BinaryIO, shape: list[int], tensor_type: _TensorType) -> NDArray[Any]:
    row_count, width = prod(shape[:-1]), shape[-1]
    chunks = []
    for row in range(0, row_count, _ROWS_PER_CHUNK):
        bfloat16_bits = np.frombuffer(source.read(2 * width * min(_ROWS_PER_CHUNK, row_count - row)), "<u2")
        floats = (bfloat16_bits.astype(np.uint32) << 16).view(np.float32)
        chunks.append(gguf.quantize(floats.reshape(-1, width), tensor_type))
    return np.concatenate(chunks)


def _write_architecture_metadata(writer: gguf.GGUFWriter, config: dict[str, Any]) -> None:
    writer.add_vocab_size(config["vocab_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_rope_dimension_count(config["hidden_size"] // config["num_attention_heads"])


def _write_tokenizer_metadata(writer: gguf.GGUFWriter, checkpoint: Path, config: dict[str, Any]) -> None:
    tokenizer = orjson.loads((checkpoint / "tokenizer.json").read_bytes())
    ids = tokenizer["model"]["vocab"]
    special_tokens = {token["content"] for token in tokenizer["added_tokens"]}
    tokens = sorted(ids, key=ids.get)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types(
        [gguf.TokenType.CONTROL if t in special_tokens else gguf.TokenType.NORMAL for t in tokens]
    )
    writer.add_token_merges(tokenizer["model"]["merges"])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)
    writer.add_chat_template(
        orjson.loads((checkpoint / "tokenizer_config.json").read_bytes())["chat_template"]
    )
