"""Record what transformers computes, for the converter's tests to compare with.

    pip install torch transformers sentencepiece protobuf
    python scripts/conversion/reference.py internal/models/convert/testdata

It writes NAME.json for each model. Families that have no small model on the hub
get a tiny one with random weights, saved by transformers itself in NAME/.
"""

import inspect
import json
import shutil
import sys
import tempfile
from pathlib import Path
from typing import Any

import sentencepiece
import torch
import transformers as tf
from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers, processors, trainers
from transformers.convert_slow_tokenizer import TikTokenConverter

TEXTS = [
    "The capital of France is",
    "It's 2:45pm; they'RE selling 1234567 items at $3.50, aren't they?",
    "def fib(n):\n\tif n < 2:\n\t\treturn n\n\n    return fib(n-1) + fib(n-2)\r\n",
    "runs   of    spaces, and a trailing one ",
    "Grüße aus Köln: café, naïve, señor, Ångström.",
    "Привет, мир! Γειά σου κόσμε.",
    "今天天气很好。東京タワー",
    "emoji 🙂👍🏽 and symbols © ± → ∑ …",
    'https://example.com/a_b?c=1&d=%20 {"key": [1.5e-3, null]}',
    "A slow server keeps its users waiting, and a fast one keeps its pace. " * 8 + "A slow",
]
CHAT = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "What is the capital of France?"}]
TEMPLATE = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
Record = dict[str, Any]


def rounded(values: torch.Tensor) -> list[float]:
    return [round(v, 5) for v in values.tolist()]


def generator(source: str | Path) -> list[Record]:
    tokenizer = tf.AutoTokenizer.from_pretrained(source)
    model = tf.AutoModelForCausalLM.from_pretrained(source, dtype=torch.float32, use_kernels=False)
    cases: list[Record] = [{"text": text, "ids": tokenizer(text).input_ids} for text in TEXTS]
    if tokenizer.chat_template:
        text = tokenizer.apply_chat_template(CHAT, tokenize=False, add_generation_prompt=True)
        cases.append({"messages": CHAT, "text": text, "ids": tokenizer(text).input_ids})
    for case in cases:
        top = model(torch.tensor([case["ids"]])).logits[0, -1].log_softmax(-1).topk(5)
        case |= {"top": top.indices.tolist(), "logprobs": rounded(top.values)}
    return cases


def embedder(source: str | Path, last_token: bool = False) -> list[Record]:
    tokenizer = tf.AutoTokenizer.from_pretrained(source)
    model = tf.AutoModel.from_pretrained(source, dtype=torch.float32, use_kernels=False)
    cases: list[Record] = []
    for text in TEXTS:
        ids = tokenizer(text).input_ids
        states = model(torch.tensor([ids])).last_hidden_state[0]
        cases.append({"text": text, "ids": ids, "embedding": rounded(states[-1] if last_token else states.mean(0))})
    return cases


def trained(splitter: pre_tokenizers.PreTokenizer) -> Tokenizer:
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer, tokenizer.decoder = splitter, decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    tokenizer.train_from_iterator(TEXTS, trainers.BpeTrainer(vocab_size=480, initial_alphabet=alphabet, show_progress=False))
    return tokenizer


def byte_level(tokenizer_class: Any, **options: Any) -> Any:
    """Pieces are learnt across word boundaries, so that a wrong splitter shows."""
    learnt = json.loads(trained(pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)).to_str())["model"]
    tokenizer = tokenizer_class(vocab=learnt["vocab"], merges=[tuple(m) for m in learnt["merges"]], **options)
    tokenizer.add_special_tokens({"eos_token": "<|im_end|>", "extra_special_tokens": ["<|im_start|>"]})
    tokenizer.add_tokens(["<think>"])
    tokenizer.chat_template = TEMPLATE
    return tokenizer


def llama3_tokenizer(whole_words: bool) -> Any:
    pattern = inspect.signature(TikTokenConverter).parameters["pattern"].default
    tokenizer = trained(pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False))
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([
        pre_tokenizers.Split(Regex(pattern), "isolated"),
        pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False),
    ])
    tokenizer.model.ignore_merges = whole_words
    bos, eos = "<|begin_of_text|>", "<|eot_id|>"
    tokenizer.add_special_tokens([bos, eos])
    frame = processors.TemplateProcessing(single=f"{bos} $A", special_tokens=[(bos, tokenizer.token_to_id(bos))])
    tokenizer.post_processor = processors.Sequence([processors.ByteLevel(), frame])
    return tf.PreTrainedTokenizerFast(tokenizer_object=tokenizer, bos_token=bos, eos_token=eos)


def llama2_tokenizer() -> Any:
    with tempfile.TemporaryDirectory() as folder:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(TEXTS[:6] + TEXTS[8:]), model_prefix=f"{folder}/tokenizer", model_type="bpe",
            vocab_size=480, byte_fallback=True, split_digits=True, normalization_rule_name="identity",
            remove_extra_whitespaces=False, allow_whitespace_only_pieces=True, minloglevel=2,
        )
        return tf.LlamaTokenizer.from_pretrained(folder, add_bos_token=True)


def save_tiny(folder: Path, model_class: Any, tokenizer: Any, dtype: torch.dtype, shard: str = "1GB", **options: Any) -> Path:
    options = {"num_hidden_layers": 2} | options
    config = model_class.config_class(
        vocab_size=496, hidden_size=32, intermediate_size=48, num_attention_heads=4,
        num_key_value_heads=2, max_position_embeddings=1024,
        bos_token_id=tokenizer.bos_token_id, eos_token_id=tokenizer.eos_token_id, **options,
    )
    torch.manual_seed(0)
    model = model_class(config)
    for name, weight in model.named_parameters():  # norms and biases too, so that each one matters
        weight.normal_(1.0 if "norm" in name else 0.0, 0.25)
    shutil.rmtree(folder, ignore_errors=True)
    model.to(dtype).save_pretrained(folder, max_shard_size=shard)
    tokenizer.save_pretrained(folder)
    pipeline = folder / "tokenizer.json"
    pipeline.write_text(json.dumps(json.loads(pipeline.read_bytes()), ensure_ascii=False), encoding="utf-8")
    return folder


def tiny_embedder(folder: Path) -> Path:
    tokenizer = byte_level(tf.Qwen2Tokenizer, add_eos_token=True)
    tokenizer.update_post_processor()
    save_tiny(folder, tf.Qwen3Model, tokenizer, torch.bfloat16, head_dim=16)
    modules = [{"path": "", "type": "sentence_transformers.models.Transformer"},
               {"path": "1_Pooling", "type": "sentence_transformers.models.Pooling"}]
    (folder / "modules.json").write_text(json.dumps(modules))
    (folder / "1_Pooling").mkdir()
    (folder / "1_Pooling/config.json").write_text('{"pooling_mode_mean_tokens": false, "pooling_mode_lasttoken": true}')
    return folder


def main(out: Path) -> None:
    torch.set_grad_enabled(False)
    bf16, llama = torch.bfloat16, tf.LlamaForCausalLM
    stretched = {"rope_theta": 50000.0, "factor": 4.0, "original_max_position_embeddings": 256}
    llama3_rope = stretched | {"rope_type": "llama3", "low_freq_factor": 1.0, "high_freq_factor": 4.0}
    linear_rope = {"rope_type": "linear", "rope_theta": 10000.0, "factor": 2.0}
    qwen = byte_level(tf.Qwen2Tokenizer)
    folders = [
        save_tiny(out / "llama2", llama, llama2_tokenizer(), torch.float16, rope_parameters=linear_rope),
        save_tiny(out / "llama3", llama, llama3_tokenizer(True), bf16, "40KB", head_dim=16, rope_parameters=llama3_rope),
        save_tiny(out / "llama-biases", llama, llama3_tokenizer(False), bf16, attention_bias=True, mlp_bias=True, tie_word_embeddings=True),
        save_tiny(out / "llama-gpt2", llama, byte_level(tf.GPT2Tokenizer), torch.float32, tie_word_embeddings=True),
        # The fourth layer has no positions, and the fifth makes that show in every token.
        save_tiny(out / "smollm3", tf.SmolLM3ForCausalLM, llama3_tokenizer(True), bf16, num_hidden_layers=5, pad_token_id=None),
        save_tiny(out / "qwen2", tf.Qwen2ForCausalLM, qwen, bf16, tie_word_embeddings=True, rope_parameters=stretched | {"rope_type": "yarn"}),
        save_tiny(out / "qwen3", tf.Qwen3ForCausalLM, qwen, bf16, head_dim=16),
    ]
    results = {folder.name: generator(folder) for folder in folders} | {
        "qwen3-embedding": embedder(tiny_embedder(out / "qwen3-embedding"), last_token=True),
        "SmolLM2-135M-Instruct": generator("HuggingFaceTB/SmolLM2-135M-Instruct"),
        "all-MiniLM-L6-v2": embedder("sentence-transformers/all-MiniLM-L6-v2"),
    }
    for name, cases in results.items():
        lines = ",\n".join(json.dumps(case, ensure_ascii=False, separators=(",", ":")) for case in cases)
        (out / f"{name}.json").write_text(f'{{"transformers":"{tf.__version__}","cases":[\n{lines}\n]}}\n', encoding="utf-8")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
