"""Real PyTorch workloads, each a function that runs one step. They need transformers."""

from collections.abc import Callable

NAMES = ("distilbert", "gpt2", "resnet50", "wav2vec2", "training")
NEW_TOKENS = 8
# Left to itself, malloc gives one process or step 4,000 page faults and the next none, which hides
# small differences. These settings also make the steps shorter.
STEADY_MALLOC = {"MALLOC_TRIM_THRESHOLD_": str(1 << 30), "MALLOC_MMAP_MAX_": "0"}
# After random tokens the next ones are nearly tied, so that any rounding would change them.
PROMPT = (
    "The city council met on Tuesday to discuss the new library, which is expected to open next "
    "spring. According to the mayor, the building will be one of the"
)


def workload(name: str) -> Callable[[], object]:
    import torch
    import transformers as hub

    hub.logging.set_verbosity_error()
    torch.manual_seed(0)
    tokens = torch.randint(1000, 9000, (4, 128))
    if name == "training":
        auto = hub.AutoModelForSequenceClassification
        model = auto.from_pretrained("sentence-transformers/all-MiniLM-L6-v2").train()
        optimizer, labels = torch.optim.AdamW(model.parameters(), 1e-5), torch.tensor([0, 1, 0, 1])

        def train() -> None:
            model(tokens[:, :64], labels=labels).loss.backward()
            optimizer.step()
            optimizer.zero_grad()

        return train
    if name == "gpt2":
        model = hub.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2")
        lengths = {"min_new_tokens": NEW_TOKENS, "max_new_tokens": NEW_TOKENS}
        tokenizer = hub.AutoTokenizer.from_pretrained("distilbert/distilgpt2")
        prompt = tokenizer(PROMPT, return_tensors="pt").input_ids
        return lambda: model.generate(prompt, do_sample=False, **lengths)
    source, given = {
        "distilbert": ("distilbert/distilbert-base-uncased", tokens[:1]),
        "resnet50": ("microsoft/resnet-50", torch.randn(1, 3, 224, 224)),
        "wav2vec2": ("facebook/wav2vec2-base-960h", torch.randn(1, 32000)),
    }[name]
    model = hub.AutoModel.from_pretrained(source)
    return torch.no_grad()(lambda: model(given))
