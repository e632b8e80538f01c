//! How the inner axis of a product is cut up.

use std::ops::Range;

use super::packed::DEPTH;

/// Rows that share their scales on both sides.
pub struct Segment {
    pub rows: Range<usize>,
    pub runs: Range<usize>,
}

/// Rows of one segment whose bytes on the left side are neighbours. Each run starts a new group.
pub struct Run {
    pub rows: Range<usize>,
    pub groups: Range<usize>,
}

pub struct Cuts {
    pub segments: Vec<Segment>,
    pub runs: Vec<Run>,
    /// The length of the left side's stretches of neighbours: a whole row, or one line of a patch.
    pub line: usize,
    /// The groups of all the runs.
    pub height: usize,
}

impl Cuts {
    pub fn new(segments: impl Iterator<Item = Range<usize>>, line: usize) -> Self {
        let mut cuts = Self { segments: Vec::new(), runs: Vec::new(), line, height: 0 };
        for rows in segments {
            let (first, mut start) = (cuts.runs.len(), rows.start);
            while start < rows.end {
                let end = rows.end.min((start / line + 1) * line);
                let groups = cuts.height..cuts.height + (end - start).div_ceil(DEPTH);
                cuts.height = groups.end;
                cuts.runs.push(Run { rows: start..end, groups });
                start = end;
            }
            cuts.segments.push(Segment { rows, runs: first..cuts.runs.len() });
        }
        cuts
    }

    /// The runs from the one that holds `row` on.
    #[inline(always)]
    pub fn runs_from(&self, row: usize) -> &[Run] {
        &self.runs[self.runs.partition_point(|run| run.rows.end <= row)..]
    }

    /// The number of a row, counting the padding at the end of each run.
    #[inline(always)]
    pub fn padded_row(&self, row: usize) -> usize {
        self.runs_from(row)[0].padded_row(row)
    }
}

impl Run {
    #[inline(always)]
    pub fn padded_row(&self, row: usize) -> usize {
        self.groups.start * DEPTH + row - self.rows.start
    }
}
