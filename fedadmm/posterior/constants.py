"""Every statistical constant of the posterior, with its reason.

"A row" is the information that one typical row has about a coefficient, so that no constant
depends on units.
"""

# --- Noise

CLEAR_DEPENDENCE = 3.3
"""Standard errors by which neighbouring residuals must be correlated before rows that nobody called
dependent are taken to be. Independent rows get there once in 2,000 files."""
CORRELATIONS = (0.0, 0.2, 0.4, 0.55, 0.7, 0.8, 0.88, 0.94, 0.98)
"""Where the likelihood of a subject's share, or of a series' decay, is evaluated. Beyond the last,
noise cannot be told from a device's level."""
SHARES = (0.3, 0.65, 0.85, 1.0)
"""The same for a series' share. The rest of its noise is independent, as that of counts is."""
OUTLASTING = 1.0
"""A series that is worth fewer independent rows has noise that never returns to its mean."""
MODEL_ROWS = (5, 1)
"""When dependence is estimated, the variance that a model gives its rows is believed as so many of
them are: for classes and events, and for counts, which are often overdispersed."""
SORTED = 0.05
"""A file is sorted by its target if fewer than this share of the steps go the other way. A few
may, where it was sorted within groups."""
SPARSE_STEPS = 0.25
"""A sorted predictor is a grouping if fewer than this share of its steps move, and a clock if more
than this share repeat the step before. A panel that lacks half of its years still has so many."""
BLOCKS_IN_TIME = 8
"""A series is cut into so many blocks for the sandwich: few, since only adjacent ones may depend on
each other, and the devices are pooled anyway."""
ADJACENT_LOSS = 0.6
"""The products of adjacent blocks are used unless they take more than this share from the
sandwich's mean. A fitted level takes a quarter, and a trend with it a half."""
BLOCKS_OF_SUBJECTS = 40
"""Subjects are merged into at most so many blocks, which bounds the work and costs little
precision."""
BIAS_CORRECTIONS = 30
"""Steps after HC2, for each unit of a device's mean leverage. With hundreds of small devices, HC2's
own bias would pass for a difference. So many bring it to 2% where the noise grows as x does."""
LEAST_FREEDOM = 5
"""Of a device's t distribution: the fewest degrees at which it has a fourth moment."""
GARROTE = 2.0
"""A design effect is believed as far as its squared z exceeds this, which is Akaike's threshold."""
STRAY_FREEDOM, STRAY_Z = 2.0, 1.5
"""A device of few rows may hold a stray one that its own fit hides. So its noise is believed to so
many degrees beyond its own residuals, once its misfit exceeds chance by so many standard errors."""
STRAY_TAIL, STRAY_FACTOR = 1.5, 1.25
"""The largest such excess of V devices under normal noise is about so many times log V. If none is
larger, or no dispersion would rise by that factor, the noise is left as it is."""
SANDWICH_BIAS = 0.2
"""The relative error of a design effect from one block of rows in each device. It falls with the
root of the blocks, but not with the devices, thousands of which would make a finding of it."""

# --- Priors

NEGLIGIBLE_ROWS = 1e-6
"""The weight of a prior that only makes a problem well posed."""
WEAK_ROWS = 0.01
"""The same where a loss may fall for ever: it stops log odds near 10."""
CASE_MIX_ROWS = 0.1
"""The weight of the prior on the effect of a device's mean. It is weak enough to leave the slope to
the rows within devices, and proper, so that structures can be compared."""
CASE_MIX_Z = 2.0
"""Standard errors by which the devices' means of a predictor must differ beyond chance. Means that
differ by chance cannot go with the levels."""
CASE_MIX_SHARE = 0.2
"""Of the level at which the levels are tested, the share that is spent on γ. It is small, since
most differences between levels do not go with the case mix."""
SCARCE_ROWS = 10
"""With fewer rows, or events, for each coefficient, the average slopes get a ridge (Peduzzi et al.,
1996)."""
UNSHRUNK = 4
"""That ridge spares so many slopes' worth, as James and Stein's rule spares two."""
LEAST_GAIN = 1.0
"""Each effect of the case mix must raise the log-likelihood by this much: Akaike's rule."""
MOST_CORRELATED = 6
"""Departures are correlated among at most so many terms. More would need hundreds of devices."""
LKJ_SHAPE = 1.5
"""Of the prior on those correlations. Anything above 1 keeps them away from ±1."""
LOG_ODDS = {"alike": 0.0, "independent": 0.0, "smooth": -1.0, "clusters": -2.0, "by-term": -1.0}
"""Of the structures beforehand. `independent` pays for each variance and contains `alike`, so it is
the safe answer. To claim clusters where there are none is the worst mistake. `by-term` also pays
for the kind of each coefficient."""
APART_LEVEL = 0.01
"""A bound on the chance that any of normally distributed devices is fitted apart."""

# --- Clusters

REWARDS = (0.25, 1.0, 3.0)
"""In log-odds, for each edge that comes inside a cluster: the search goes from fine to coarse."""
STRONGEST_EDGE, STRONGEST_DEVICE = 3.0, 12.0
"""The most that one edge, and all of a device's, say of its cluster beforehand, in log-odds. Rows
must be able to overrule the graph."""
CONCENTRATIONS = (0.1, 0.3, 1.0)
"""On a complete graph, the odds of a new cluster against a device. At 1, about log V clusters are
expected. More would let devices that are near each other by chance pass for clusters."""
MOST_CLUSTERS = 0.75
"""A partition with more clusters for each device is only `independent` by another name."""
SEARCH_SPREAD = 0.5
"""The search lets clusters differ by at least this share of one device's sampling variance. Single
devices need not show what their clusters will."""
SEARCH_Z = 2.5
"""Standard errors by which devices must differ in a coefficient before its own clusters are sought.
Clusters that show less could not pay for their borders."""
FLAT_Z, FLAT_SHARE = 2.0, 0.25
"""Unless coefficients differ by less than so many standard errors across this share of the borders
between whole models, their own partitions could save too little to be worth a search."""
CLUSTERED_SLOPE = 0.9
"""Under `by-term`, the chance that a slope that varies does so in clusters. Slopes that are each
device's own already have a structure to themselves."""
HOPELESS = 15.0
"""In log-odds. A search that is so far behind another structure after a sweep is given up."""

# --- Selection of predictors

MANY_PREDICTORS = 40
"""With fewer, users want an interval for each, and little is gained by leaving some out."""
SPARSE_SHARE, MOST_CHOSEN = 0.25, 200
"""If more than this share of the predictors matter, or more than so many, the truth is dense."""
EFFECT_SIZES = (2.0, 4.0, 8.0, 16.0, 64.0)
"""The typical effect of a predictor that matters is any of these, in pooled standard errors."""
ALIKE = 0.3
"""Columns whose scores are more correlated do not enter together: one may stand for both."""
OWN_EFFECT_Z = 2.5
"""Standard errors, by a column's own rows, beyond which their residuals are put down to its effect.
Fewer than seven rows cannot get there, so a stray response cannot pass for an effect."""
DENSE_Z, DENSE_EXCESS = 3.5, 0.15
"""The columns left out matter together if their mean squared z exceeds 1 by so many standard
errors, and by this much, since correlated columns widen what chance gives."""

# --- What is read off

DEVICE_PRIOR, AVERAGE_PRIOR = 1.0, 0.75
"""A spread τ beside a sampling error s has a prior that is flat in log(1 + τ²/s²) to some power. At
1 it is Jeffreys's, under which the devices' intervals cover also where τ is near s. For the average
it is lighter in the tail, or a few devices would leave that all but unknown."""
NEGLIGIBLE_CHANCE = 0.01
"""A structure that is less probable plays no part in the intervals."""
MANY_DEVICES, MANY_SPREADS = 300, 100
"""From so many devices on, a spread is known well enough for one value to stand for its posterior.
With so many spreads, more values would cost too much."""
UNIDENTIFIED = 0.01
"""A coefficient cannot be estimated if this share of its variance comes from the weak prior."""
STRATA_BIAS = 0.5
"""An intercept for every n rows of classes inflates a common effect by about 1/n of itself. Beyond
so many standard errors, a 95% interval would cover less than 92%, and it is left blank."""
COLLINEAR = 1e-10
"""Columns are collinear if a combination of them has this share of their information."""
CLEAR_DIFFERENCE = 1e-4
"""No approximation of the likelihood gives a p-value so small, together with a spread that is wider
than a device's sampling error."""
DIFFERS_LEVEL = 0.05
"""Devices are not called alike if a test at this level, over all terms, finds that they differ."""
