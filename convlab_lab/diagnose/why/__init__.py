"""`convlab why`: where a model's time goes, and what makes it faster."""
