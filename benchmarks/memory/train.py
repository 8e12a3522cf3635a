"""train.py NAME: a few updates of one of ten models, whose peaks on a card stand in peaks.tsv."""

import os
import sys

import torch
import torch.distributed as dist
import transformers
from torch import nn
from torch.distributed.fsdp import FullyShardedDataParallel, MixedPrecision
from torch.distributed.fsdp.wrap import ModuleWrapPolicy
from torch.nn import functional as F
from torch.utils.data import DataLoader, TensorDataset

UPDATES = 6


def train(model, loss_of, tensors, optimizer=None, dtype=None, accumulate=1):
    optimizer = optimizer or torch.optim.AdamW(model.parameters(), lr=1e-4)
    scaler = torch.amp.GradScaler(enabled=dtype == torch.float16, init_scale=1.0)
    rows = len(tensors[0]) // UPDATES // accumulate
    for step, batch in enumerate(DataLoader(TensorDataset(*tensors), batch_size=rows), 1):
        with torch.autocast("cuda", dtype, enabled=dtype is not None):
            loss = loss_of(*(tensor.cuda() for tensor in batch))
        scaler.scale(loss).backward()
        if step % accumulate == 0:
            scaler.step(optimizer)
            scaler.update()
            optimizer.zero_grad()
    if os.getenv("RANK", "0") == "0":
        print("peak", torch.cuda.max_memory_allocated(), torch.cuda.max_memory_reserved())


def tokens(rows, length, words=30_000):
    return torch.randint(5, words, (UPDATES * rows, length))


def labels(rows, classes):
    return torch.randint(classes, (UPDATES * rows,))


def pictures(rows, side):
    return torch.randn(UPDATES * rows, 3, side, side)


def join():
    torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    dist.init_process_group("nccl")


def resnet():
    model = transformers.ResNetForImageClassification(transformers.ResNetConfig(num_labels=1000)).cuda()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)
    train(model, lambda x, y: model(x, labels=y).loss, (pictures(64, 224), labels(64, 1000)), optimizer, torch.float16)


def bert():
    model = transformers.BertForMaskedLM(transformers.BertConfig()).cuda()
    words = tokens(16, 512)
    mask = (torch.arange(512) < torch.randint(256, 513, (len(words), 1))).long()
    train(model, lambda x, mask: model(x, attention_mask=mask, labels=x).loss, (words, mask))


def encoder():
    layer = nn.TransformerEncoderLayer(1024, 16, 4096, batch_first=True)
    model = nn.Sequential(nn.Embedding(30_000, 1024), nn.TransformerEncoder(layer, 8), nn.RMSNorm(1024)).cuda()
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)
    train(model, lambda x: model(x).float().square().mean(), (tokens(16, 1024),), optimizer, torch.bfloat16, 2)


def qwen():
    join()
    sizes = {"hidden_size": 896, "intermediate_size": 4864, "num_attention_heads": 14, "num_key_value_heads": 2}
    config = transformers.Qwen2Config(num_hidden_layers=12, use_cache=False, **sizes)
    model = nn.parallel.DistributedDataParallel(transformers.Qwen2ForCausalLM(config).to("cuda", torch.bfloat16))
    train(model, lambda x: model(x, labels=x).loss, (tokens(2, 2048),))


def unet():
    def block(inputs, outputs):
        return nn.Sequential(nn.Conv2d(inputs, outputs, 3, padding=1), nn.GroupNorm(8, outputs), nn.SiLU())

    down = nn.ModuleList(block(*pair) for pair in ((3, 64), (64, 128), (128, 256)))
    up = nn.ModuleList(block(*pair) for pair in ((512, 128), (256, 64), (128, 64)))

    def loss_of(x):
        state, skips = x, []
        for part in down:
            skips.append(part(state))
            state = F.max_pool2d(skips[-1], 2)
        for part in up:
            state = part(torch.cat([F.interpolate(state, scale_factor=2), skips.pop()], 1))
        return F.mse_loss(state[:, :3], x)

    train(nn.ModuleList([down, up]).cuda(), loss_of, (pictures(16, 256),))


def t5():
    sizes = {"d_model": 768, "d_ff": 3072, "num_layers": 12, "num_heads": 12}
    model = transformers.T5ForConditionalGeneration(transformers.T5Config(decoder_start_token_id=0, **sizes)).cuda()
    train(model, lambda x, y: model(x, labels=y).loss, (tokens(8, 512), tokens(8, 128)), dtype=torch.bfloat16)


def vit():
    model = transformers.ViTForImageClassification(transformers.ViTConfig(num_labels=100)).cuda()
    train(model, lambda x, y: model(x, labels=y).loss, (pictures(64, 224), labels(64, 100)), dtype=torch.float16)


def speech():
    model = nn.ModuleList([nn.LSTM(80, 640, 4, dropout=0.1, bidirectional=True), nn.Linear(1280, 1000)]).cuda()

    def loss_of(frames, words):
        scores = model[1](model[0](frames.transpose(0, 1))[0]).log_softmax(-1)
        return F.ctc_loss(scores, words, [600] * len(words), [50] * len(words))

    train(model, loss_of, (torch.randn(UPDATES * 32, 600, 80), tokens(32, 50, 1000)))


def neox():
    join()
    sizes = {"hidden_size": 1024, "intermediate_size": 4096, "num_attention_heads": 16, "num_hidden_layers": 16}
    model = transformers.GPTNeoXForCausalLM(transformers.GPTNeoXConfig(use_cache=False, **sizes))
    model = FullyShardedDataParallel(
        model,
        auto_wrap_policy=ModuleWrapPolicy({type(model.gpt_neox.layers[0])}),
        mixed_precision=MixedPrecision(torch.bfloat16, torch.float32),
        device_id=torch.cuda.current_device(),
    )
    train(model, lambda x: model(x, labels=x).loss, (tokens(4, 1024),))


def convnext():
    model = transformers.ConvNextForImageClassification(transformers.ConvNextConfig(num_labels=100)).cuda()
    train(model, lambda x, y: model(x, labels=y).loss, (pictures(48, 224), labels(48, 100)), dtype=torch.bfloat16)


torch.manual_seed(0)
{one.__name__: one for one in (resnet, bert, encoder, qwen, unet, t5, vit, speech, neox, convnext)}[sys.argv[1]]()
