"""The kernels' shapes, from the benchmarks of `tools/tune.py` on an H200, and the sizes at which strategies change."""

from __future__ import annotations

from typing import NamedTuple


class Tuning(NamedTuple):
    threads: int
    registers: int = 16  # how many a thread fills with items at once
    run_bytes: int = 16  # of each array, how many consecutive bytes a thread takes
    resident: int = 1  # blocks that must fit on a multiprocessor, which caps the registers
    waves: int = 1  # blocks launched, as a multiple of those that run at once
    prefetch: int = 0  # how many tiles ahead to fetch into L2
    radix_bits: int = 5  # of the look-back's tree
    columns: int = 32  # the most lanes that share a row
    steps: int = 2048  # the most that a tile of a merge path has, whose rows may be listed in shared memory
    vector: int = 16  # the most registers that a thread's columns of one row take
    spreads: bool = False  # whether a thread's columns lie apart, for rows that are not aligned to vectors
    is_whole: bool = False  # whether they are known to be aligned in every array, so that no other code is needed
    is_capped: bool = False  # whether `resident` holds for a large state too


SMALL = Tuning(threads=256)
EACH = Tuning(threads=256, registers=4)
EACH_HEAVY = Tuning(threads=128, registers=1)  # for a step that loops over many items
REDUCE = Tuning(threads=256, registers=32, resident=4)
REDUCE_PACKED = Tuning(threads=256, registers=64, resident=3)
REDUCE_IN_ORDER = Tuning(threads=256, registers=32, run_bytes=32, resident=3)
REDUCE_PACKED_IN_ORDER = Tuning(threads=128, registers=32, run_bytes=64, resident=6, waves=2)
REDUCE_SPREAD = Tuning(threads=256, registers=32, run_bytes=1, resident=4)
REDUCE_SHORT_SPREAD = Tuning(threads=256, registers=16, run_bytes=1, resident=4)
REDUCE_COLUMNS = Tuning(threads=256, registers=32, resident=3)
REDUCE_COLUMNS_SPREAD = Tuning(threads=256, registers=32, resident=3, vector=6, spreads=True)
REDUCE_PAIRS = Tuning(threads=128, registers=96, vector=12, spreads=True)
REDUCE_NARROW_COLUMNS = Tuning(threads=256, registers=16, resident=5, vector=1, spreads=True)
REDUCE_FEW_ROWS = Tuning(threads=256, registers=16, resident=4, vector=4, spreads=True)
SCAN = Tuning(threads=256, registers=48, resident=3, prefetch=192)
SCAN_ROWS = Tuning(threads=256, registers=48, resident=4, prefetch=192)
SCAN_WHOLE_ROWS = Tuning(threads=256, registers=32, resident=3, prefetch=192)
# A run of the usual bytes would have too few items to pay for the shuffles of a state that ends in a 64-bit count.
SCAN_WIDE_RESULTS = Tuning(threads=256, registers=64, run_bytes=32, prefetch=192)
SCAN_COLUMNS = Tuning(threads=256, registers=64, resident=2, radix_bits=3, columns=8)
SCAN_COLUMNS_SPREAD = Tuning(threads=128, registers=32, run_bytes=4, resident=6, radix_bits=2, vector=4, spreads=True)
SCAN_NARROW_COLUMNS = SCAN_COLUMNS_SPREAD._replace(threads=256, resident=2, radix_bits=3, columns=16, vector=1)
SCAN_SHORT_COLUMNS = Tuning(threads=256, registers=32, resident=3)
SCAN_FEW_ROWS = Tuning(threads=256, registers=16, resident=5, vector=4, spreads=True)
SCAN_WARP_ROWS = Tuning(threads=128, registers=32)
SCAN_BLOCK_COLUMNS = Tuning(threads=128, registers=64, resident=3, prefetch=1, columns=8, vector=8)
SCAN_HEAVY_BLOCK_COLUMNS = SCAN_BLOCK_COLUMNS._replace(prefetch=0)
GROUP_SPANS = Tuning(threads=32, registers=16, resident=24, prefetch=2, radix_bits=10)
# For the backward pass, whose ring keeps each item in registers until it has been finished.
RESCAN = Tuning(threads=128, registers=96, run_bytes=32, resident=3, prefetch=400)
RESCAN_WARP_ROWS = Tuning(threads=128, registers=48, prefetch=1)
RESCAN_COLUMNS = Tuning(threads=128, registers=96, resident=3, radix_bits=3, columns=32, vector=8)
RESCAN_BLOCK_COLUMNS = Tuning(threads=128, registers=48, prefetch=1, resident=3, columns=8, vector=8)
RESCAN_HEAVY_BLOCK_COLUMNS = RESCAN_BLOCK_COLUMNS._replace(registers=96, prefetch=0)
# `registers` counts those for the items and their results together, and `steps` is the most items that a thread holds.
WALK = Tuning(threads=128, registers=128, run_bytes=128, waves=4, steps=8)
WALK_TO_REDUCE = Tuning(threads=128, registers=64, run_bytes=128, waves=4, steps=16)
LIGHT_WALK = Tuning(threads=128, registers=64, run_bytes=128, waves=16, steps=32)
# A thread of a chain takes at least `steps` sources. `registers` are for a matrix, and `vector` for a run of terms.
CHAIN = Tuning(threads=64, registers=64, prefetch=8, steps=8, vector=16)
# `vector` is the most words of state that a thread keeps for each step, and `columns` the most lanes that share a row.
LINE_TILES = Tuning(threads=128, resident=3, vector=4, columns=8)
JOIN_PARTS = Tuning(threads=256)
SHARED_TABLES = Tuning(threads=512, registers=8, resident=3)
ROLLING = Tuning(threads=256, registers=29)
ROLLING_FAR = Tuning(threads=256, registers=17, resident=4)
SCALE = Tuning(threads=256, registers=4)
SCALE_SPREAD = Tuning(threads=256, registers=4, run_bytes=1)
SCALE_ROWS = Tuning(threads=128, registers=8)
SCALE_ROWS_SPREAD = Tuning(threads=128, registers=8, run_bytes=1)
SCALE_PATCHES = Tuning(threads=256, registers=32, vector=1, spreads=True)
SCALE_FEW_ROWS = Tuning(threads=256, registers=16, vector=4, spreads=True)
MAP_ROWS = Tuning(threads=256, registers=8, vector=8)
REDUCE_MAPPED_ROWS = Tuning(threads=256, registers=16, vector=8)
MAP_ROWS_SPREAD = Tuning(threads=256, registers=16, vector=2, spreads=True)
SEGMENTS = Tuning(threads=256, resident=4)
GATHERED_SEGMENTS = Tuning(threads=256, registers=8, resident=4)
SEGMENT_ROWS = Tuning(threads=256, registers=24, resident=4, waves=2, radix_bits=4, vector=8)
SEGMENT_ROWS_LOOKED_UP = SEGMENT_ROWS._replace(registers=16)
SEGMENT_ROWS_WIDE = SEGMENT_ROWS._replace(registers=4, resident=3)
SEGMENT_ROWS_HEAVY = SEGMENT_ROWS._replace(registers=96)
SEGMENT_ROWS_SPREAD = SEGMENT_ROWS._replace(vector=4, spreads=True)
SEGMENT_ROWS_NARROW = SEGMENT_ROWS._replace(registers=16, vector=2, spreads=True)
DEAL = Tuning(threads=512, resident=2)
SORT = Tuning(threads=512, resident=2)
SORT_PAIRS = Tuning(threads=1024, registers=11, waves=64, radix_bits=8)
RANK_PAIRS = Tuning(threads=256, registers=4)
ATOMICS = Tuning(threads=128, registers=1)
MANY_ATOMICS = Tuning(threads=256, registers=4)
CACHED_ATOMICS = Tuning(threads=512, registers=4, resident=3, waves=2)
# `registers` counts those for a thread's totals, and `vector` those for the factors that are on their way.
MATMUL = Tuning(threads=64, registers=64, vector=24, resident=6)

# Up to this many bytes, a reduction gains from not pushing other data out of the cache; beyond, it loses.
STREAMED_BYTES = 256 << 20
# Up to this many bytes of input, atomics beat grouping even when many items collide.
ATOMICS_BYTES = 16 << 20
# Rows up to this size cost less to add atomically than to sort.
NARROW_ROW_BYTES = 64
# A result up to this size stays in the L2 cache. Atomics into it beat grouping up to the second size of input.
CACHED_RESULT_BYTES, ATOMICS_IN_CACHE_BYTES = 24 << 20, 96 << 20
# With fewer groups, the atomics of a large input would queue at the same addresses, and grouping takes just one pass.
FEWEST_GROUPS_FOR_ATOMICS = 256
# Of each column of a transposed input, the consecutive bytes that a warp's atomics take at once.
BAND_BYTES = 16
# From this many items on, a block gathers its own repeats of a destination in shared memory first.
CACHED_ATOMICS_ITEMS = 1 << 17
# Likewise with this many rows for each line of the cache that the result has, since atomics on one line take turns.
CROWDED_LINE_ROWS, LINE_BYTES = 1 << 14, 128
# Likewise for the totals that a float sum has spilled, which are few but come from the most popular groups.
CACHED_SPILLS = 1 << 12
# Up to this many atomics, each gets a thread. With more, the card could not start the blocks fast enough.
FEW_PIECES = 1 << 19
# That cache is used if at least one in this many pairs of rows has the same index, or if the result is at most the
# second number of times its size.
PAIRS_PER_REPEAT, RESULTS_PER_CACHE = 1024, 4
# A block with such a cache takes this many tiles, so that clearing and emptying it pays. It takes fewer if each
# multiprocessor would otherwise get under the second number of blocks.
TILES_PER_CACHE, CACHES_PER_MULTIPROCESSOR = 2, 2
# Up to this many items, a row that is not aligned to vectors is dealt out a few items to a lane.
SHORT_ROW_ITEMS = 512
# For an `add` of so many instructions, a lane of a short row takes that many turns, down to so many lanes and threads.
SLOW_ADD_INSTRUCTIONS, TURNS_PER_LANE, FEWEST_ROW_LANES, BUSY_THREADS = 6, 3, 4, 1 << 18
# A warp takes a whole row if every warp on the card gets one. Past this many chunks a row is long, and each warp must
# get that many of them, so that the last wave hardly matters.
LONG_ROW_CHUNKS, LONG_ROWS_PER_WARP = 32, 8
# A scan gives each row a warp if there are this many. A shorter row would leave lanes idle, and in a longer one the
# running total would lose accuracy.
ENOUGH_WARPS, SHORTEST_WARP_ROW, LONGEST_WARP_ROW = 2048, 256, 1 << 16
# Each lane of such a warp loads this many bytes at a time. With more, the assembler lets some loads wait for shuffles.
WARP_ROW_LANE_BYTES = 64
# Likewise it gives each strip of columns a block, if there are this many and they are no longer.
ENOUGH_BLOCKS = 320
# With segments or a larger state than this, a look-back costs more, so fewer blocks will do. The strips of such a state
# are narrower than a line of the cache, and fetching them ahead made them slower.
LIGHT_STATE_WORDS, ENOUGH_HEAVY_BLOCKS = 2, 192
# A scan or a scatter keeps a table of up to this many totals, from that many rows on. Fewer rows are soon found in the
# cache, and a row that fills a sector costs little more at random.
TABLE_GROUPS, TABLE_ROWS, SECTOR_BYTES = 1 << 12, 1 << 20, 32
# With more groups, and from this many rows on, it deals the rows into about so many buckets, with a table for each.
DEALT_ROWS, BUCKETS, BUCKET_WAVES = 1 << 22, 256, 2
# A longer span of such a scan would lose accuracy.
LONGEST_TABLE_SPAN = 1 << 17
# The most rows, columns and `k` of a product's tile, and about how many instructions a turn of its loop may take.
PRODUCT_TILE, PRODUCT_INSTRUCTIONS = (128, 64, 16), 1400
# Up to this many pairs, comparing each with all the others takes less than the launches of a radix sort.
RANKED_PAIRS = 1 << 14
# A large permutation is first put in the order of this many of its high bits.
PERMUTED_BITS = 7
# Up to this many items along the axis, a thread takes all of them, in several columns.
FEW_ROWS = 8
# With fewer rows than this, most threads of a tile of gathered rows would be idle.
FEWEST_MAPPED_ROWS = 16
# Up to this many items along the axis, a thread walks alone.
SHORT_COLUMN_ITEMS = 64
# This many threads keep the memory busy, so each may walk alone however long its column is.
ENOUGH_THREADS = 1 << 16
# Up to this many far-apart rows can be read or written in turn, an item from each, with the cache joining the pieces.
FEW_STREAMS = 16
# Up to this many columns, a scan takes narrower strips and so longer tiles, since its look-back sets the pace.
NARROW_COLUMNS = 64
# A rolling total narrows its tiles until they have this many rows for each row of their halo, but not below that many
# columns. Where `x` and `out` run different ways, it starts from the third number of them.
ROWS_PER_HALO, FEWEST_LANES, TURNED_LANES = 4, 8, 16
# From this length on, a map takes rows one by one if they do not follow each other. Shorter ones leave tiles unfilled.
MAPPED_ROW_ITEMS = 2048
# A transposing kernel takes up to this many patches down a column before it moves across.
PATCHES_DOWN_A_BAND = 2
# With at most this many lanes to a row, each access of a warp would touch many rows, so it goes by shared memory.
NARROW_LANES = 8
# The totals of other blocks that each thread of the first block of a reduction waits for, at most.
PARTS_PER_COLLECTOR = 32
# A team of a segmented reduce takes at least this many steps, which pay for the search that finds them.
FEWEST_STEPS_PER_TEAM = 8
# Rows of up to this many columns make too few bytes of a tile, which may have that many steps if it lists no rows.
FEW_COLUMNS, UNLISTED_STEPS = 16, 8192
# An item of more words than the first number leaves registers for few rows in flight. One whose state is the second
# number of times its size leaves them for many.
WIDE_ITEM_WORDS, HEAVY_STATE = 3, 8
# Up to this many bytes of rows, a second wave of blocks would spend longer finding its segments than it saves.
ONE_WAVE_BYTES = 64 << 20
# Threads may walk the lines of a state of so many words. They also scan items of up to that many bytes.
WALKED_STATE_WORDS, WALKED_ITEM_BYTES = 12, 1
# If lines are many, they do so only for a state of more words than this, or an `add` of more instructions.
MOST_SHARED_WORDS, MOST_SHARED_INSTRUCTIONS = 40, 150
# The same if a thread cannot hold whole sectors of each array. The second is also that of a backward scan.
MOST_SHARED_WORDS_APART, DEAR_INSTRUCTIONS = 64, 600
# A shorter part of a line would spend longer being joined than walked, and a longer one would lose accuracy.
SHORTEST_WALK, LONGEST_WALK = 8, 4096
# From this many items on, each block of a scatter into few groups keeps its own table of them.
SHARED_TABLE_ITEMS = 1 << 18
# Such a block takes at least this many items for each group, so that writing its table pays.
ITEMS_PER_TABLE_ENTRY = 4
# A tile of lines unrolls a chunk if one step of a thread's `add`s takes up to so many instructions.
UNROLLED_STEP_INSTRUCTIONS = 48
# Its lines are cut into parts to give each multiprocessor this many warps, if that makes so many parts of that length.
LINE_TILE_WARPS, FEWEST_PARTS, SHORTEST_PART_CHUNKS = 12, 3, 4
# Chains fill a multiprocessor with this many threads, and one of them keeps its schedulers busy with that many.
CHAIN_THREADS, CHAIN_TEAM_THREADS = 1024, 128
# One of so many steps is cut into parts of at least that many, unless a step of all their copies has too many terms.
SHORTEST_CUT_CHAIN, SHORTEST_CHAIN_PART, MOST_TERMS_OF_COPIES = 256, 16, 1 << 17
