"""What the tests of each kernel language share."""

import linecache

import torch

ROWS = torch.empty(5, 50)


def softmax(x):
    return torch.softmax(x, 1)


def source_lines(report):
    """The text of each line that a finding names."""
    places = (it.location for it in report.finding.events)
    return [linecache.getline(it.source_file, it.source_line).strip() for it in places]
