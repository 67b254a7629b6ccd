"""Record the ids that original tokenizers give to many scripts and accents.

    pip install tokenizers
    python scripts/conversion/tokens.py > internal/models/convert/testdata/tokens.json

Run it from the repository's root, after reference.py.
"""

import json
import unicodedata

from tokenizers import Tokenizer

WRITTEN = [
    "안녕하세요, 세계! 한국어 문장입니다.",
    "Grüße aus Köln: café, naïve, señor, Ångström, İstanbul, Łódź.",
    "Tiếng Việt có nhiều dấu: người, được, phở.",
    "नमस्ते दुनिया, यह हिंदी में किताब है। क़लम",
    "আমি বাংলায় গান গাই। தமிழ் ஒரு மொழி கொடு. ಕನ್ನಡ",
    "สวัสดีครับ ภาษาไทย မြန်မာ",
    "مَرْحَبًا بِالْعَالَم، أهلاً آمين שָׁלוֹם עוֹלָם",
    "Привет, ёжик и йод! Γειά σου ΚΌΣΜΟΣ, ᾆδε.",
    "がっこうでパンを食べる。ﾊﾟﾝ 今天天气很好",
    "Ohm \u2126, angstrom \u212b, \uf900, \ufb01n, x\u00b2, a\u0323\u0307 a\u0307\u0323, a \u2260 b",
]
ODD = [
    "\u2764\ufe0f 1\ufe0f\u20e3 \U0001f469\u200d\U0001f4bb soft\u00adhyphen zero\u200bwidth \ufeffmark",
    "form\ffeed tab\vulation next\x85line no\u00a0break wide\u3000space nul\0l bad\ufffdbyte a\u2581b",
    f"{'ab' * 50} {'ab' * 50}c, {'0f' * 64}={'ab' * 40}-{'ab' * 40}",
    "今天" * 60,
]
TEXTS = list(dict.fromkeys([*WRITTEN, *(unicodedata.normalize("NFD", text) for text in WRITTEN), *ODD]))


def main() -> None:
    tokenizers = {name: Tokenizer.from_file(f"internal/models/convert/testdata/{name}/tokenizer.json") for name in ("qwen3", "smollm3", "llama2")}
    tokenizers["all-MiniLM-L6-v2"] = Tokenizer.from_pretrained("sentence-transformers/all-MiniLM-L6-v2")
    for tokenizer in tokenizers.values():
        tokenizer.no_padding()
        tokenizer.no_truncation()
    cases = [{"text": text, "ids": {name: t.encode(text).ids for name, t in tokenizers.items()}} for text in TEXTS]
    print("[\n" + ",\n".join(json.dumps(case, separators=(",", ":")) for case in cases) + "\n]")


if __name__ == "__main__":
    main()
