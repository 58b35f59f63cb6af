"""Models that take raw text: how they find words, count n-grams and score the counts."""
