"""Supervised fine-tuning of a small GPT-2 on prompt and answer pairs, with label smoothing."""

import random

import torch
import torch.nn.functional as F
from torch.nn.utils.rnn import pad_sequence
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments, set_seed

VOCAB, PAD, SEP = 48, 0, 1


def build_examples(n):
    rng = random.Random(5)
    examples = []
    for _ in range(n):
        prompt = [rng.randrange(2, VOCAB) for _ in range(rng.randint(2, 9))]
        answer = prompt[::-1]
        examples.append({"input_ids": [*prompt, SEP, *answer], "labels": [-100] * (len(prompt) + 1) + answer})
    return examples


def collate(examples):
    ids = pad_sequence([torch.tensor(e["input_ids"]) for e in examples], batch_first=True, padding_value=PAD)
    labels = pad_sequence([torch.tensor(e["labels"]) for e in examples], batch_first=True, padding_value=-100)
    return {"input_ids": ids, "attention_mask": ids.ne(PAD).long(), "labels": labels}


class SmoothedTrainer(Trainer):
    def compute_loss(self, model, inputs, return_outputs=False, num_items_in_batch=None):
        labels = inputs.pop("labels")
        outputs = model(**inputs)
        logits = outputs.logits[:, :-1].flatten(0, 1)
        loss = F.cross_entropy(logits, labels[:, 1:].flatten(), label_smoothing=0.1, reduction="sum")
        loss = loss / num_items_in_batch * self.accelerator.num_processes
        return (loss, outputs) if return_outputs else loss


def main():
    set_seed(5)
    config = GPT2Config(
        vocab_size=VOCAB,
        n_positions=32,
        n_embd=32,
        n_layer=1,
        n_head=2,
        bos_token_id=SEP,
        eos_token_id=SEP,
        pad_token_id=PAD,
        use_cache=False,
    )
    args = TrainingArguments(
        output_dir="instruct-out",
        per_device_train_batch_size=2,
        gradient_accumulation_steps=2,
        num_train_epochs=2,
        optim="sgd",
        learning_rate=0.1,
        max_grad_norm=5.0,
        logging_steps=2,
        save_strategy="no",
        report_to="none",
        disable_tqdm=True,
        ddp_find_unused_parameters=False,
    )
    model = GPT2LMHeadModel(config)
    trainer = SmoothedTrainer(model=model, args=args, train_dataset=build_examples(24), data_collator=collate)
    trainer.train()


if __name__ == "__main__":
    main()
