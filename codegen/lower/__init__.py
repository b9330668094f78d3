"""From terms to nests: what each stage computes, element by element, in no order as yet."""
