"""What the trainers of Transformers and Lightning decide by themselves."""

import pytest

SCRIPT = """\
import torch
from transformers import Trainer, TrainingArguments


class Regressor(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(4, 1)

    def forward(self, features, labels, **kwargs):
        return {"loss": (self.layer(features).squeeze(1) - labels).square().mean()}


torch.manual_seed(0)
rows = [{"features": row, "labels": row.sum()} for row in torch.randn(32, 4)]
model = Regressor()
settings = TrainingArguments("runs", num_train_epochs=1, save_strategy="no", report_to=[], disable_tqdm=True)
Trainer(model, settings, train_dataset=rows).train()
"""


@pytest.mark.corpus
def test_its_factor_gets_its_line_and_the_setting_that_mends_it(execute):
    pytest.importorskip("transformers")
    done = execute("--nproc", 2, "--patch", "fix.diff", "train.py", files={"train.py": SCRIPT})
    finding = done.assert_found("loss-weighting")
    assert any(one["file"].endswith("transformers/trainer.py") for one in finding["related"]), done
    assert "+model.accepts_loss_kwargs = False" in finding["patch"], done


LONG_EPOCHS = """\
import lightning
import torch
from torch.utils.data import DataLoader


class Copier(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(4, 4)

    def training_step(self, batch):
        return (self.layer(batch) - batch).square().mean()

    def validation_step(self, batch):
        self.log("error", (self.layer(batch) - batch).square().mean(), sync_dist=True)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.01)


lightning.seed_everything(0)
stopping = lightning.pytorch.callbacks.EarlyStopping("error", check_on_train_epoch_end=True)
trainer = lightning.Trainer(devices=2, max_epochs=2, callbacks=[stopping], logger=False, enable_progress_bar=False)
trainer.fit(Copier(), DataLoader(torch.randn(400_000, 4), 4), DataLoader(torch.randn(16, 4), 4))
"""


@pytest.mark.corpus
def test_lightning_validates_after_an_epoch_that_was_ended_early(execute):
    pytest.importorskip("lightning")
    done = execute("train.py", files={"train.py": LONG_EPOCHS})
    done.assert_passed()
    assert done.results[0]["not_reached"] == [], done
