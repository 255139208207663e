"""The training code behind `emosense train`. Inference never imports this package."""
