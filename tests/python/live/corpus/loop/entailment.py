"""Sentence-pair classification with a small BERT and Accelerate."""

import argparse

import torch
from accelerate import Accelerator
from accelerate.utils import set_seed
from torch.utils.data import DataLoader
from transformers import BertConfig, BertForSequenceClassification, get_linear_schedule_with_warmup


def make_pairs(n, vocab):
    g = torch.Generator().manual_seed(6)
    rows = []
    for i in range(n):
        premise = torch.randint(3, vocab, (5,), generator=g)
        hypothesis = premise.flip(0) if i % 2 else torch.randint(3, vocab, (5,), generator=g)
        rows.append(
            {
                "input_ids": torch.cat([torch.tensor([1]), premise, torch.tensor([2]), hypothesis]),
                "token_type_ids": torch.tensor([0] * 7 + [1] * 5),
                "labels": torch.tensor(i % 2),
            }
        )
    return rows


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--per_device_batch_size", type=int, default=4)
    parser.add_argument("--num_epochs", type=int, default=3)
    parser.add_argument("--learning_rate", type=float, default=2e-3)
    args = parser.parse_args()

    accelerator = Accelerator()
    set_seed(6)
    config = BertConfig(
        vocab_size=50,
        hidden_size=32,
        num_hidden_layers=1,
        num_attention_heads=2,
        intermediate_size=48,
        max_position_embeddings=16,
        num_labels=2,
    )
    model = BertForSequenceClassification(config)
    optimizer = torch.optim.AdamW(model.parameters(), lr=args.learning_rate)
    loader = DataLoader(make_pairs(32, 50), batch_size=args.per_device_batch_size, shuffle=True)
    model, optimizer, loader = accelerator.prepare(model, optimizer, loader)

    total_steps = args.num_epochs * len(loader)
    scheduler = get_linear_schedule_with_warmup(optimizer, total_steps // 6, total_steps)
    scheduler = accelerator.prepare(scheduler)

    model.train()
    for epoch in range(args.num_epochs):
        for batch in loader:
            loss = model(**batch).loss
            accelerator.backward(loss)
            accelerator.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            scheduler.step()
            optimizer.zero_grad()
        accelerator.print(f"epoch {epoch}: training loss {loss.item():.4f}")
    accelerator.end_training()


if __name__ == "__main__":
    main()
