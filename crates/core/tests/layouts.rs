//! Layouts against lists of slots that are worked out by brute force.

use qtensor_core::{Axis, Layout, MAX_SEGMENT, Span, cat_block, collapse, flat_run, segments};

fn slots(layout: &Layout) -> Vec<usize> {
    let along = |slots: Vec<isize>, axis: &Axis| {
        let each = |base: isize| {
            (0..axis.len).map(move |index| base + (index / axis.block) as isize * axis.stride)
        };
        slots.into_iter().flat_map(each).collect()
    };
    layout
        .axes
        .iter()
        .fold(vec![layout.offset as isize], along)
        .into_iter()
        .map(|it| it as usize)
        .collect()
}

fn samples() -> Vec<Layout> {
    let mut all = Vec::new();
    for block in [
        [1, 1, 1],
        [4, 1, 6],
        [1, 3, 6],
        [1, 1, 2],
        [1, 1, 4],
        [2, 3, 6],
        [3, 2, 3],
        [4, 3, 6],
        [4, 3, 1],
    ] {
        let layout = Layout { offset: 5, ..Layout::blocked(&[4, 3, 6], &block) };
        all.extend([layout.permuted(&[2, 0, 1]), layout.swapped(0, 1), layout]);
    }
    all.push(Layout::strided(&[4, 1, 18], [-18, 7, 1], 54));
    all
}

#[test]
fn blocks_are_numbered_in_row_major_order() {
    let layout = Layout::blocked(&[3, 5], &[2, 2]);
    assert_eq!(slots(&layout), [0, 0, 1, 1, 2, 0, 0, 1, 1, 2, 3, 3, 4, 4, 5]);
    assert_eq!(
        (layout.blocks(), layout.len(), layout.rank(), layout.is_empty()),
        (6, 15, 2, false)
    );
    assert_eq!(Layout::blocked(&[3, 5], &[9, 1]).block_shape()[..], [3, 1]);
    assert_eq!(Layout::blocked(&[3, 5], &[3, 5]), Layout::shared(&[3, 5]));
    assert_eq!(slots(&layout.per_block(&[2, 1])), [0, 0, 1, 1, 2, 3, 3, 4, 4, 5]);
    assert_eq!(slots(&Layout::blocked(&[12], &[6]).per_block(&[2])), [0, 0, 0, 1, 1, 1]);
    let empty = Layout::blocked(&[0, 4], &[1, 1]);
    assert_eq!(
        (empty.blocks(), empty.is_empty(), empty.reshaped(&[2, 0]).unwrap().len()),
        (4, true, 0)
    );
}

#[test]
fn slots_and_density_agree_with_brute_force() {
    for layout in samples() {
        let expected = slots(&layout);
        assert_eq!((0..layout.len()).map(|index| layout.slot(index)).collect::<Vec<_>>(), expected);
        assert_eq!(
            (0..layout.axes[0].len)
                .flat_map(|batch| slots(&layout.matrix(batch)))
                .collect::<Vec<_>>(),
            expected
        );
        assert_eq!(
            layout.is_dense(),
            expected.windows(2).all(|pair| pair[1] == pair[0] + 1),
            "{layout:?}"
        );
        assert!(
            expected
                .chunks(layout.run_len())
                .all(|run| run.len() == layout.run_len() && run.iter().all(|&it| it == run[0]))
        );
    }
    assert_eq!(Layout::blocked(&[4, 6, 5], &[1, 4, 5]).run_len(), 10);
}

#[test]
fn collapsing_keeps_every_slot() {
    for (first, second) in
        samples().iter().zip(samples().iter().skip(3)).filter(|(a, b)| a.shape() == b.shape())
    {
        let (mut a, mut b) = (first.clone(), second.clone());
        collapse(&mut [&mut a, &mut b]);
        assert_eq!((slots(&a), slots(&b), a.shape()), (slots(first), slots(second), b.shape()));
    }
    for block in [[1, 1, 1], [1, 1, 2], [1, 3, 6], [4, 3, 6], [3, 3, 6]] {
        let mut layout = Layout::blocked(&[4, 3, 6], &block);
        collapse(&mut [&mut layout]);
        assert_eq!(layout.rank(), 1);
    }
}

#[test]
fn a_reshape_that_is_a_view_keeps_every_slot() {
    let shapes: [&[usize]; 8] =
        [&[72], &[12, 6], &[4, 18], &[2, 2, 3, 6], &[4, 3, 2, 3], &[8, 9], &[1, 72, 1], &[6, 4, 3]];
    for layout in samples() {
        assert_eq!(layout.reshaped(&layout.shape()).map(|it| slots(&it)), Some(slots(&layout)));
        for view in
            shapes.iter().filter_map(|shape| layout.reshaped(shape).map(|view| (view, shape)))
        {
            assert_eq!((slots(&view.0), &view.0.shape()[..]), (slots(&layout), *view.1));
        }
    }
    assert!(
        shapes.iter().all(|shape| Layout::contiguous(&[4, 3, 6]).reshaped(shape)
            == Some(Layout::contiguous(shape)))
    );
    assert_eq!(
        Layout::blocked(&[4, 3, 6], &[4, 3, 1]).reshaped(&[12, 6]),
        Some(Layout::blocked(&[12, 6], &[12, 1]))
    );
}

#[test]
fn a_slice_is_a_view_exactly_when_blocks_allow() {
    for (block, step, first, len) in (1..=7).flat_map(|b| {
        (-7..=7isize)
            .flat_map(move |s| (0..14).flat_map(move |f| (1..=14).map(move |l| (b, s, f, l))))
    }) {
        let picks: Vec<_> = (0..len as isize).map(|index| first as isize + index * step).collect();
        if step == 0 || picks.iter().any(|pick| !(0..14).contains(pick)) {
            continue;
        }
        let (layout, span) = (Layout::blocked(&[14], &[block]), Span { first, len, step });
        let expected: Vec<_> = picks.iter().map(|&pick| pick as usize / block).collect();
        let view = layout.sliced(0, span);
        assert!(
            view.as_ref().is_none_or(|view| slots(view) == expected),
            "{span:?} in blocks of {block}"
        );
        let on_edge = (step == 1 && first % block == 0) || (step == -1 && (first + 1) % block == 0);
        assert!(view.is_some() || !(on_edge || expected[0] == expected[len - 1]));
        let finer = layout.axes[0].block_for(span);
        assert!(
            block.is_multiple_of(finer)
                && Layout::blocked(&[14], &[finer]).sliced(0, span).is_some(),
            "{span:?} {block}"
        );
    }
    let axis = Axis::new(40, 32, 1);
    let blocks = [
        Span::run(8, 32),
        Span::reversed(40),
        Span { first: 1, len: 4, step: 12 },
        Span::run(0, 40),
    ]
    .map(|it| axis.block_for(it));
    assert_eq!(blocks, [8, 8, 4, 32]);
}

#[test]
fn broadcasts_and_windows() {
    assert_eq!(
        slots(&Layout::contiguous(&[2, 1]).expanded(&[2, 2, 3])),
        [0, 0, 0, 1, 1, 1].repeat(2)
    );
    let every_other = Layout::strided(&[7], [2], 0);
    assert_eq!(slots(&every_other.unfolded(0, 2, 3, 3).unwrap()), [0, 2, 4, 6, 8, 10]);
    assert_eq!(Layout::blocked(&[7], &[2]).unfolded(0, 2, 3, 3), None);
    assert!(std::panic::catch_unwind(|| every_other.expanded(&[8])).is_err());
}

#[test]
fn indices_are_checked() {
    assert_eq!(Axis::shared(5).checked(4, 0), 4);
    assert!(
        [5, -1]
            .iter()
            .all(|&index| std::panic::catch_unwind(|| Axis::shared(5).checked(index, 0)).is_err())
    );
}

#[test]
fn finer_blocks_for_reshapes_and_joins() {
    assert_eq!(flat_run(&[5, 6, 4], 8)[..], [1, 2, 4]);
    assert_eq!(flat_run(&[6, 6], 4)[..], [1, 2]);
    let (tall, short) = (Layout::blocked(&[12, 8], &[12, 4]), Layout::blocked(&[5, 8], &[5, 6]));
    assert_eq!(cat_block(&[&tall, &short], 0)[..], [12, 2]);
    assert_eq!(cat_block(&[&short, &tall, &tall], 0)[..], [1, 2]);
    assert_eq!(cat_block(&[&tall, &tall], 1)[..], [12, 4]);
}

#[test]
fn segments_stop_at_every_block_edge() {
    let cut = |lhs, rhs| segments(lhs, rhs).map(|it| (it.start, it.end)).collect::<Vec<_>>();
    assert_eq!(cut(Axis::new(10, 4, 1), Axis::new(10, 6, 1)), [(0, 4), (4, 6), (6, 8), (8, 10)]);
    assert_eq!(
        cut(Axis::shared(40_000), Axis::shared(40_000)),
        [(0, MAX_SEGMENT), (MAX_SEGMENT, 40_000)]
    );
    assert_eq!(cut(Axis::shared(0), Axis::shared(0)), []);
}
