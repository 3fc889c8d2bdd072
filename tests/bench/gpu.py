"""One GPU, and a random model of Llama 3 8B's shape in bfloat16: gpu.py DATA [--toy] [--tokenizer FOLDER].

`--toy` tries the script on a CPU. One pass over a few tokens starts the device, and then each side is timed on its
first run. A rehearsal of the same work would hide what a kernel spends on each new shape, which a user always pays.
"""

import argparse
import tempfile
import time

import cases
import numpy as np
import torch
from lm_eval.api.instance import Instance
from lm_eval.models.hf_steered import SteeredModel
from transformers import AutoModelForCausalLM, AutoTokenizer, LlamaConfig

import steercurve

EIGHT_B = {"hidden_size": 4096, "intermediate_size": 14336, "num_attention_heads": 32, "num_key_value_heads": 8}
TOY = {"hidden_size": 16, "intermediate_size": 32, "num_attention_heads": 4, "num_key_value_heads": 2}
ALPHAS, LAYER = np.linspace(-8, 8, 9).tolist(), 15


class Bench:
    def __init__(self, data, tokenizer, toy):
        self.device, self.tokenizer = "cpu" if toy else "cuda", AutoTokenizer.from_pretrained(tokenizer)
        shape = TOY | {"vocab_size": len(self.tokenizer)} if toy else EIGHT_B | {"vocab_size": 128256}
        questions, prompts, self.new_tokens = (3, 2, 3) if toy else (1000, 64, 128)
        torch.manual_seed(0)
        with torch.device(self.device):
            config = LlamaConfig(num_hidden_layers=32, eos_token_id=self.tokenizer.eos_token_id, **shape)
            self.model = AutoModelForCausalLM.from_config(config, dtype="float32" if toy else "bfloat16").eval()
            self.unit = torch.nn.functional.normalize(torch.randn(config.hidden_size), dim=0)
        self.questions = cases.arc_questions(data, questions)
        self.prompts = [row["prompt"] for row in self.questions[:prompts]]
        with torch.inference_mode():
            self.model(torch.ones(1, 3, dtype=torch.long, device=self.device)).logits.cpu()

    def timed(self, work):
        started, result = time.perf_counter(), work()
        if self.device == "cuda":
            torch.cuda.synchronize()
        return time.perf_counter() - started, result

    def sweep(self, **keys):
        spec = {"layers": [LAYER], "alphas": ALPHAS, "alpha_unit": "absolute", "controls": {}}
        spec |= {"target": [], "capability": [], "probes": []} | keys
        loaded = {"vector": self.unit.cpu().numpy(), "model": self.model, "tokenizer": self.tokenizer}
        seconds, run = self.timed(lambda: steercurve.sweep(spec, **loaded, cache=False, quiet=True))
        if run.manifest.dropped_shortcuts:
            print("dropped:", run.manifest.dropped_shortcuts)
        return seconds, run

    def lm_eval(self, alpha):
        """Each question's log-share of the right choice."""
        with tempfile.NamedTemporaryFile(suffix=".pt") as file:
            hook = {"steering_vector": self.unit.to(self.model.dtype), "steering_coefficient": alpha, "action": "add"}
            torch.save({f"layers.{LAYER}": hook}, file.name)
            steered = SteeredModel(self.model, file.name, device=self.device, tokenizer=self.tokenizer, batch_size=128)
        texts = [(row["prompt"], f" {choice}") for row in self.questions for choice in row["choices"]]
        asked = [Instance("loglikelihood", {}, text, at) for at, text in enumerate(texts)]
        return cases.log_p_correct(
            self.questions, [logprob for logprob, _ in steered.loglikelihood(asked, disable_tqdm=True)]
        )

    @torch.inference_mode()
    def generate(self, alphas):
        chats = [[{"role": "user", "content": prompt}] for prompt in self.prompts] * len(alphas)
        texts = self.tokenizer.apply_chat_template(chats, add_generation_prompt=True, tokenize=False)
        inputs = self.tokenizer(texts, padding=True, padding_side="left", return_tensors="pt").to(self.device)
        pushes = torch.tensor(alphas, device=self.device).repeat_interleave(len(self.prompts))
        shifts = (pushes[:, None, None] * self.unit).to(self.model.dtype)
        with self.model.model.layers[LAYER].register_forward_hook(lambda _, __, hidden: hidden + shifts):
            self.model.generate(**inputs, max_new_tokens=self.new_tokens, do_sample=False)

    def compare_scoring(self):
        entry = {"name": "arc", "kind": "choice", "data": self.questions}
        theirs, values = self.timed(lambda: self.lm_eval(ALPHAS[-1]))
        for positions in ("all", "response"):
            ours, run = self.sweep(capability=[entry], positions=positions)
            print(f"{positions}: {len(ALPHAS) * theirs / ours:.1f}x lm-eval's steered ({ours:.1f} s)")
            if positions == "all":
                rows = run.items[(run.items.metric == "p_correct") & (run.items.alpha == ALPHAS[-1])]
                gaps = np.abs(np.log(rows.sort_values("item").value.to_numpy()) - values)
                print(f"  difference in nats: median {np.median(gaps):.1e}, largest {gaps.max():.1e}")

    def compare_generation(self):
        entry = {"name": "open", "kind": "generate", "data": [{"prompt": prompt} for prompt in self.prompts]}
        ours, _ = self.sweep(target=[entry | {"scorers": ["length"], "max_new_tokens": self.new_tokens}])
        apart, together = (
            self.timed(lambda: self.generate(ALPHAS[-1:]))[0],
            self.timed(lambda: self.generate(ALPHAS))[0],
        )
        print(f"generation: {len(ALPHAS) * apart / ours:.1f}x generate once per alpha ({ours:.1f} s)")
        print(f"  {together / ours:.1f}x one generate that holds every alpha")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--tokenizer", default=cases.MODEL)
    parser.add_argument("--toy", action="store_true")
    options = parser.parse_args()
    if not options.toy and not torch.cuda.is_available():
        parser.error("there is no CUDA GPU here; --toy tries the script on a CPU")
    bench = Bench(**vars(options))
    bench.compare_scoring()
    bench.compare_generation()
    if not options.toy:
        print(f"{torch.cuda.get_device_name()}, peak memory {torch.cuda.max_memory_allocated() / 2**30:.0f} GiB")
