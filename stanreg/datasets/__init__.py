"""Example datasets."""

from importlib import resources

import pandas as pd


def fto() -> pd.DataFrame:
    """Load the simulated weights of 20 mice, by FTO genotype and age.

    The values are simulated, not measured: 1 + x + 2.4·age + 2.3·x·age + 2z, where x is 1 for
    the genotype "+/-" and z is standard normal. The example is Peter Hoff's, as taught by
    Ken Rice.

    Returns
    -------
    pandas.DataFrame
        A new frame of shape (20, 3), with the columns ``weight``, ``age`` (in weeks) and
        ``genotype`` (categorical, with the reference level "-/-" and the level "+/-").

    Examples
    --------
    >>> import stanreg as sr
    >>> mice = sr.datasets.fto()
    >>> mice.shape
    (20, 3)
    >>> mice["genotype"].cat.categories.tolist()
    ['-/-', '+/-']
    """
    with resources.files(__name__).joinpath("fto.csv").open("rb") as file:
        mice = pd.read_csv(file)
    return mice.assign(genotype=pd.Categorical(mice["genotype"], categories=["-/-", "+/-"]))
