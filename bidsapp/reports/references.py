"""The works that the methods text can cite."""

from typing import NamedTuple


class Reference(NamedTuple):
    """A journal article, with BibTeX's field names. ``str`` gives its in-text citation."""

    author: str
    """The first author. Every cited work has several."""
    year: int
    title: str
    journal: str
    volume: str = ""
    pages: str = ""
    doi: str = ""

    @property
    def surname(self) -> str:
        """The first author's surname."""
        return self.author.partition(",")[0]

    def __str__(self) -> str:
        return f"{self.surname} et al. {self.year}"

    def to_text(self) -> str:
        """Return the entry for a plain-text bibliography."""
        locator = f" {self.volume}, {self.pages}" if self.volume else ""
        doi = f" doi:{self.doi}" if self.doi else ""
        return f"{self.author}, et al. ({self.year}). {self.title}. {self.journal}{locator}.{doi}"

    def to_bibtex(self) -> str:
        """Return the BibTeX entry, whose key is the surname and the year."""
        fields = self._asdict() | {"author": f"{self.author} and others"}
        fields |= {"title": f"{{{self.title}}}", "pages": self.pages.replace("-", "--")}
        lines = [f"  {name} = {{{value}}}," for name, value in fields.items() if value]
        return "\n".join([f"@article{{{self.surname.lower()}{self.year},", *lines, "}"])


AROMA = Reference(
    "Pruim, R. H. R.",
    2015,
    "ICA-AROMA: A robust ICA-based strategy for removing motion artifacts from fMRI data",
    *("NeuroImage", "112", "267-277", "10.1016/j.neuroimage.2015.02.064"),
)
CABRAL = Reference(
    "Cabral, J.",
    2017,
    "Cognitive performance in healthy older adults relates to spontaneous switching between states "
    "of functional connectivity during rest",
    *("Scientific Reports", "7", "5135", "10.1038/s41598-017-05425-7"),
)
COHEN = Reference(
    "Cohen, A. D.",
    2020,
    "Regression-based machine-learning approaches to predict task activation using resting-state "
    "fMRI",
    *("Human Brain Mapping", "41", "815-826", "10.1002/hbm.24841"),
)
DAN = Reference(
    "Dan, T.",
    2022,
    "Learning brain dynamics of evolving manifold functional MRI data using geometric-attention "
    "neural network",
    "IEEE Transactions on Medical Imaging",
)
ICBM = Reference(
    "Fonov, V.",
    2011,
    "Unbiased average age-appropriate atlases for pediatric studies",
    *("NeuroImage", "54", "313-327", "10.1016/j.neuroimage.2010.07.033"),
)
N4 = Reference(
    "Tustison, N. J.",
    2010,
    "N4ITK: Improved N3 bias correction",
    *("IEEE Transactions on Medical Imaging", "29", "1310-1320", "10.1109/TMI.2010.2046908"),
)
SIMPLEITK = Reference(
    "Lowekamp, B. C.",
    2013,
    "The design of SimpleITK",
    *("Frontiers in Neuroinformatics", "7", "45", "10.3389/fninf.2013.00045"),
)
LIU = Reference(
    "Liu, X.",
    2018,
    "Co-activation patterns in resting-state fMRI signals",
    *("NeuroImage", "180", "485-494", "10.1016/j.neuroimage.2018.01.041"),
)
NILEARN = Reference(
    "Abraham, A.",
    2014,
    "Machine learning for neuroimaging with scikit-learn",
    *("Frontiers in Neuroinformatics", "8", "14", "10.3389/fninf.2014.00014"),
)
NIPYPE = Reference(
    "Gorgolewski, K.",
    2011,
    "Nipype: A flexible, lightweight and extensible neuroimaging data processing framework in "
    "Python",
    *("Frontiers in Neuroinformatics", "5", "13", "10.3389/fninf.2011.00013"),
)
SCHAEFER = Reference(
    "Schaefer, A.",
    2018,
    "Local-global parcellation of the human cerebral cortex from intrinsic functional connectivity "
    "MRI",
    *("Cerebral Cortex", "28", "3095-3114", "10.1093/cercor/bhx179"),
)
SHEN = Reference(
    "Shen, X.",
    2013,
    "Groupwise whole-brain parcellation from resting-state fMRI data for network node "
    "identification",
    *("NeuroImage", "82", "403-415", "10.1016/j.neuroimage.2013.05.081"),
)
TAVOR = Reference(
    "Tavor, I.",
    2016,
    "Task-free MRI predicts individual differences in brain activity during task performance",
    *("Science", "352", "216-220", "10.1126/science.aad8127"),
)
WINKLER = Reference(
    "Winkler, A. M.",
    2014,
    "Permutation inference for the general linear model",
    *("NeuroImage", "92", "381-397", "10.1016/j.neuroimage.2014.01.060"),
)
ALL_REFERENCES = (
    NILEARN,
    CABRAL,
    COHEN,
    DAN,
    ICBM,
    NIPYPE,
    LIU,
    SIMPLEITK,
    AROMA,
    SCHAEFER,
    SHEN,
    TAVOR,
    N4,
    WINKLER,
)
