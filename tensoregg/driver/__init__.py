"""From a graph and options to loaded code: the one place that joins the stages."""
