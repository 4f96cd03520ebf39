"""A TorchServe handler for a TorchScript module, saved beside this file as model.pt.

Each request is one row, as a JSON list. The rows of a batch go through the module together.
"""

import torch
from ts.torch_handler.base_handler import BaseHandler


class RowHandler(BaseHandler):
    def preprocess(self, data: list[dict]) -> torch.Tensor:
        self.context.metrics.add_counter("Rows", len(data))
        rows = [each.get("data") or each.get("body") for each in data]
        return torch.tensor(rows, dtype=torch.float32, device=self.device)
