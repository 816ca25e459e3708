"""The compiled Kalman filter."""
