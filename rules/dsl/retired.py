"""Built-in rules of earlier releases, and the more general ones that their names now select."""

RETIRED: dict[str, dict[str, str]] = {
    "regroup_products": {
        "contractions": """
            sum_of_product_to_matmul weighted_sum_to_matmul sum_of_matmul sum_of_stacked_matmul
        """,
        "folding": "fold_bias_between_matmuls",
        "linear_algebra": """
            reassociate_right reassociate_left reassociate_batch_right reassociate_batch_left
            factor_left factor_right factor_left_past_bias distribute_left distribute_right
        """,
        "reductions": "pull_factor_from_sum",
    },
    "expand_products": {"reductions": "pull_divisor_from_sum"},
    "slice_before_work": {
        "contractions": "diagonal_of_matmul",
        "slices": """
            slice_before_reshape slice_before_map slice_before_map_of_matmul
            slice_before_map_of_copies slice_before_matmul slice_before_stacked_matmul
        """,
    },
    "gather_before_work": {"gathers": "gather_before_matmul gather_before_map"},
    "merge_sibling_products": {"linear_algebra": "merge_two_matmuls merge_three_matmuls"},
}
"""For each successor, the names that it took over from each family."""


def former_names(name: str) -> list[tuple[str, str]]:
    """The family and the name of each rule that the built-in rule `name` replaces."""
    families = RETIRED.get(name, {}).items()
    return [(family, old) for family, names in families for old in names.split()]
