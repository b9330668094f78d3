"""What each NumPy function means in terms. Importing a topic enters its functions in the table."""

from tensoregg.frontend.numpy.functions import (
    creation,
    elementwise,
    indexing,
    joining,
    ordering,
    products,
    reductions,
    signals,
    statistics,
    views,
)

TOPICS = {
    "Elementwise": elementwise,
    "Reductions": reductions,
    "Statistics": statistics,
    "Sorting and searching": ordering,
    "Products and matrices": products,
    "Signals": signals,
    "Indexing": indexing,
    "Views": views,
    "Joining and padding": joining,
    "Making arrays": creation,
}
