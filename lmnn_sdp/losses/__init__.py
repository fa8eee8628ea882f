"""Each loss: its value over all terms, and the minorant that dual weights give."""
