"""`convlab pack`: one archive from which a reviewer redraws a run's figures, or measures it again."""
