"""The seven methods that Dan et al. (2022) compare their network with."""
