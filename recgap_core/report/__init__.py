"""What the notebooks share: checked parameters, tables, figures and the paper's values."""
