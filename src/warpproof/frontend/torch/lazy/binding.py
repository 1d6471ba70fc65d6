"""Hands a launch the nodes of its tensors, and gives those that it writes new ones."""

import hashlib

import numpy as np
from torch import Tensor

from warpproof.exec.classes.survey import Survey
from warpproof.exec.setup import parameters
from warpproof.exec.setup.inputs import Inputs
from warpproof.frontend.torch.heap import type_of
from warpproof.frontend.torch.launches import Binding, Used, binding_for
from warpproof.frontend.torch.lazy.host import LazyHost
from warpproof.frontend.torch.tuning import Effect
from warpproof.graph.refs import INPUT
from warpproof.ir.program import Program
from warpproof.ir.types import PRED, U8
from warpproof.launch.model import Array, Launch
from warpproof.tiles.launches import Stores, launched
from warpproof.tiles.nodes import Counting, Filled, Leaf, Node


class LazyBinding(Binding):
    host: LazyHost

    def array(self, tensor: Tensor, shape: tuple[int, ...]) -> Array:
        self.host.note_constants([tensor])
        node, name = self.host.heap.node(tensor), self.host.heap.name_of(tensor.untyped_storage())
        is_blank = isinstance(node, Filled) or (isinstance(node, Counting) and node.first < INPUT)
        return Array(name, None, tensor.element_size(), shape, "inout" if is_blank else "in")

    def run(self, program: Program, launch: Launch) -> Used:
        host, record = self.host, self.host.record
        parameters.check_launch(program, launch)
        before = {array.name: host.heap.node(tensor) for array, tensor in self.arrays.values()}
        arrays = tuple(array for array, _ in self.arrays.values())
        inputs = Inputs(record.graph, arrays, dict.fromkeys(before, int))
        types = {
            array.name: U8 if type_of(it.dtype) is PRED else type_of(it.dtype)
            for array, it in self.arrays.values()
            if not isinstance(before[array.name], Leaf)
        }
        done = launched(record, inputs, program, launch, host.role, before, types)
        host.surveys.append(survey := done.survey)
        for array, tensor in self.arrays.values():
            if array.name in survey.written:
                host.heap.before_write(tensor)
                host.heap.put(tensor, Stores(done, array.name), is_from_kernel=True)
        host.effects.append(_effect(survey, before))
        return {}


def _effect(survey: Survey, before: dict[str, Node]) -> Effect:
    gaps = {name: np.array(it.gaps(before[name].length)) for name, it in survey.owners.items()}
    writes = frozenset((name, hashlib.sha256(it.tobytes()).digest()) for name, it in gaps.items())
    return Effect(writes, any(name in gaps for it in survey.classes for name in it.reads))


binding_for.register(LazyHost, LazyBinding)
