"""Phone recognition with a recurrent acoustic model and CTC."""

import argparse
import os

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence, pad_sequence
from torch.utils.data import DataLoader, DistributedSampler

FEATURES, PHONES = 10, 9


def read_corpus(n):
    g = torch.Generator().manual_seed(4)
    corpus = []
    for i in range(n):
        frames = 3 + (i * 7) % 32
        phones = (torch.randperm(PHONES - 1, generator=g) + 1)[: 4 if i % 2 == 0 else 3]
        corpus.append((torch.randn(frames, FEATURES, generator=g), phones))
    return corpus


def collate(batch):
    audio, phones = zip(*batch, strict=False)
    return (
        pad_sequence(audio, batch_first=True),
        torch.tensor([len(a) for a in audio]),
        torch.cat(phones),
        torch.tensor([len(p) for p in phones]),
    )


class AcousticModel(nn.Module):
    def __init__(self, hidden):
        super().__init__()
        self.rnn = nn.GRU(FEATURES, hidden, batch_first=True, bidirectional=True)
        self.classifier = nn.Linear(2 * hidden, PHONES)

    def forward(self, audio, lengths):
        packed = pack_padded_sequence(audio, lengths.cpu(), batch_first=True, enforce_sorted=False)
        out, _ = pad_packed_sequence(self.rnn(packed)[0], batch_first=True, total_length=audio.size(1))
        return self.classifier(out).log_softmax(-1)


def main(args):
    local_rank = int(os.environ["LOCAL_RANK"])
    torch.cuda.set_device(local_rank)
    dist.init_process_group("nccl")
    torch.manual_seed(args.seed)

    corpus = read_corpus(32)
    sampler = DistributedSampler(corpus, seed=args.seed)
    loader = DataLoader(corpus, batch_size=args.batch_size, sampler=sampler, collate_fn=collate)
    model = nn.parallel.DistributedDataParallel(AcousticModel(16).cuda(), device_ids=[local_rank])
    optimizer = torch.optim.AdamW(model.parameters(), lr=2e-3)
    ctc = nn.CTCLoss(blank=0, zero_infinity=True)

    for epoch in range(args.epochs):
        sampler.set_epoch(epoch)
        for audio, audio_lengths, phones, phone_lengths in loader:
            optimizer.zero_grad()
            log_probs = model(audio.cuda(), audio_lengths)
            loss = ctc(log_probs.transpose(0, 1), phones.cuda(), audio_lengths, phone_lengths)
            loss.backward()
            nn.utils.clip_grad_norm_(model.parameters(), 5.0)
            optimizer.step()
        if dist.get_rank() == 0:
            print(f"finished epoch {epoch}")
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--batch-size", default=4, type=int)
    parser.add_argument("--epochs", default=3, type=int)
    parser.add_argument("--seed", default=0, type=int)
    main(parser.parse_args())
