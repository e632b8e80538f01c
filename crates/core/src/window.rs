//! The window that a convolution or a pool slides over an image.

/// Each field has a value for the rows and one for the columns.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs, reason = "these are the usual terms")]
pub struct Window {
    pub kernel: [usize; 2],
    pub stride: [usize; 2],
    pub padding: [usize; 2],
    pub dilation: [usize; 2],
}

impl Window {
    /// The positions that it spans along an axis.
    #[inline]
    pub fn extent(self, axis: usize) -> usize {
        (self.kernel[axis].max(1) - 1) * self.dilation[axis] + 1
    }

    /// Where each tap along an axis falls at one index of the result, unless that is in the padding
    /// of an image of `len` positions.
    #[inline]
    pub fn taps(
        self,
        axis: usize,
        index: usize,
        len: usize,
    ) -> impl Iterator<Item = Option<usize>> {
        let padded = move |tap| index * self.stride[axis] + tap * self.dilation[axis];
        (0..self.kernel[axis]).map(move |tap| {
            usize::checked_sub(padded(tap), self.padding[axis]).filter(|&at| at < len)
        })
    }

    /// The size of the result, if the window fits the padded image.
    pub fn result(self, size: [usize; 2]) -> Option<[usize; 2]> {
        let along = |axis: usize| {
            let room = (size[axis] + 2 * self.padding[axis]).checked_sub(self.extent(axis))?;
            Some(room.checked_div(self.stride[axis])? + 1)
        };
        Some([along(0)?, along(1)?])
    }
}
