"""`python -m hotset.trainer` is `hotset-train`, in the form that torchrun takes."""

from hotset.trainer.cli import main

main()
