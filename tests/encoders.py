"""Tiny encoders of each architecture, as transformers saves them, with random weights."""

import json

import tokenizers
import torch
import transformers

from tests.helpers import FILLER, TOPICS

WORDS = [*TOPICS, *FILLER]
SIZES = {
    "hidden_size": 32,
    "num_hidden_layers": 3,
    "num_attention_heads": 4,
    "intermediate_size": 48,
    "max_position_embeddings": 66,
}
CONFIGS = {
    "roberta": SIZES | {"type_vocab_size": 1},
    "xlm-roberta": SIZES | {"type_vocab_size": 1},
    "mpnet": SIZES,
    "distilbert": {"dim": 32, "n_layers": 3, "n_heads": 4, "hidden_dim": 48},
    "modernbert": SIZES
    | {"local_attention": 8, "global_attn_every_n_layers": 2, "pad_token_id": 1},
}
SPECIAL = ["<s>", "<pad>", "</s>", "<unk>", "<mask>"]


def write(folder, kind, model=transformers.AutoModelForMaskedLM, **settings):
    tokenizer = _tokenizer(kind)
    config = transformers.AutoConfig.for_model(
        kind, vocab_size=len(tokenizer), **CONFIGS[kind], **settings
    )
    torch.manual_seed(0)
    network = model.from_config(config)
    for name, weights in network.named_parameters():
        torch.nn.init.normal_(
            weights, "norm.weight" in name.lower(), 1 if "relative" in name else 0.15
        )
    network.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


def _tokenizer(kind):
    signs = [*"<>/[]masksep.", *(f"[unused{number}]" for number in range(4))]
    if kind in ("mpnet", "distilbert"):
        own = SPECIAL if kind == "mpnet" else ["[PAD]", "[CLS]", "[SEP]", "[MASK]"]
        words = dict.fromkeys([*own, "[UNK]", "mask", *signs, *WORDS])
        loader = transformers.MPNetTokenizer if kind == "mpnet" else transformers.BertTokenizer
        return loader(vocab={word: number for number, word in enumerate(words)})
    if kind == "xlm-roberta":
        pieces = [
            "\u2581",
            *sorted({*"<>/masks.\u3014\u3015\u25c4\u25ba"}),
            *(f"\u2581{word}" for word in WORDS),
        ]
        scored = [(token, 0.0) for token in SPECIAL] + [(piece, -5.0) for piece in pieces]
        return transformers.XLMRobertaTokenizer(vocab=scored)
    trained = tokenizers.ByteLevelBPETokenizer()
    spare = [f"madeupword000{number}" for number in range(3)] if kind == "roberta" else signs[-4:]
    texts = [*WORDS, *(f" {word}" for word in WORDS)]
    trained.train_from_iterator(
        texts, min_frequency=1, show_progress=False, special_tokens=SPECIAL + spare
    )
    own = json.loads(trained.to_str())["model"]
    return transformers.RobertaTokenizer(vocab=own["vocab"], merges=list(map(tuple, own["merges"])))
