"""Which slots a truth takes, and how dense targets are laid out. A slot is one anchor in one cell."""

from typing import Literal

from yolosdk.spec.base import Fraction, Frozen


class Assignment(Frozen):
    """A truth takes its best anchor by shape-IoU, in the cell of its centre. Ties go to the lowest index.

    Where several truths claim a slot, the last claim owns it. Claims are made in this order: by `truth_iou`, from
    the neighbour to the left or right, from the neighbour above or below, from the cell itself; within each of
    these, in the order of the truths.
    """

    match_on: Literal["anchors", "predictions"] = "anchors"
    """What a truth's shape is compared with: all anchors, or the sizes that this head predicts in its cell."""
    extra_anchor_iou: Fraction | None = None
    """A truth also takes each anchor of this head with a higher shape-IoU (`iou_thresh`)."""
    neighbour_cells: bool = False
    """A truth also takes those anchors in the nearer cell to either side, and in the nearer one above or below.
    At the exact middle of a cell that is the right or lower one. Cells off the grid are left out."""
    truth_iou: Fraction | None = None
    """A slot whose box has a higher IoU with a truth takes its best truth, the first of equals (`truth_thresh`)."""
    ignore_iou: Fraction | None = 0.5
    """A slot whose box has a higher IoU with any truth is not trained as background."""
    ignore_class_probability: Fraction | None = None
    """A slot is ignored only if some class of its own has a higher probability."""
    box_collision: Literal["last", "sum", "sum_over_classes"] = "last"
    """A shared slot's box term is the owner's, or the sum over all claims, or that sum divided by the number of
    classes whose probability is below their target (1 at least)."""
    class_collision: Literal["last", "union"] = "union"
    """A shared slot's class is the owner's, or those of all claims."""

    @property
    def needs_predictions(self) -> bool:
        return self.match_on == "predictions" or self.truth_iou is not None


class TargetLayout(Frozen):
    """The order of the rows of dense targets, and what the rows without a truth hold."""

    head_order: Literal["spec", "coarse_first", "fine_first"] = "spec"
    slot_order: Literal["anchor_row_column", "row_column_anchor"] = "anchor_row_column"
    """Slowest to fastest, within a head. Darknet's tensors have the first order, and GluonCV's targets the second."""
    box_fill: float = 0
    """For centre and scale. Objectness and weights are always filled with 0."""
    class_fill: float = 0
