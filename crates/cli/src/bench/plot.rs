//! The results as an SVG picture: for each test, bandwidth against message size.

use std::collections::HashSet;

use plotters::prelude::*;

use super::report::{Measurement, Report};
use crate::program::Result;

const PANEL: (u32, u32) = (400, 280);
const COLUMNS: usize = 3;
const NOTE_HEIGHT: u32 = 20;
const COLOURS: [RGBColor; 4] =
    [RGBColor(0, 114, 178), RGBColor(213, 94, 0), RGBColor(0, 158, 115), RGBColor(204, 121, 167)];

pub fn draw(report: &Report) -> Result<String> {
    let sized: Vec<_> = report.results.iter().filter(|it| it.bytes > 0).collect();
    let mut seen = HashSet::new();
    let shapes: Vec<_> = sized.iter().map(|it| &it.shape).filter(|&it| seen.insert(it)).collect();
    let (rows, legend) =
        (shapes.len().div_ceil(COLUMNS), NOTE_HEIGHT * report.notes().count() as u32 + 10);
    let size = (PANEL.0 * COLUMNS as u32, PANEL.1 * rows as u32 + legend);

    let mut svg = String::new();
    let page = SVGBackend::with_string(&mut svg, size).into_drawing_area();
    page.fill(&WHITE)?;
    let (top, panels) = page.split_vertically(legend);
    for (line, (note, colour)) in (0..).zip(report.notes().zip(COLOURS.iter().cycle())) {
        let style = ("sans-serif", 16).into_font().color(colour);
        top.draw_text(&note, &style, (10, 10 + line * NOTE_HEIGHT as i32))?;
    }
    for (panel, shape) in panels.split_evenly((rows.max(1), COLUMNS)).iter().zip(shapes) {
        let point = |it: &Measurement| (it.bytes as f64, it.gigabytes_a_second());
        let results = || sized.iter().filter(|it| it.shape == *shape);
        let span = |axis: fn((f64, f64)) -> f64| {
            let values = || results().map(|it| axis(point(it)));
            (values().fold(f64::MAX, f64::min) / 2.0..values().fold(0.0, f64::max) * 2.0)
                .log_scale()
        };
        let mut chart = ChartBuilder::on(panel)
            .caption(shape.to_string(), ("sans-serif", 16))
            .margin(10)
            .x_label_area_size(35)
            .y_label_area_size(55)
            .build_cartesian_2d(span(|point| point.0), span(|point| point.1))?;
        let short = |value: &f64| format!("{value:.0e}");
        let mut mesh = chart.configure_mesh();
        mesh.max_light_lines(0).x_label_formatter(&short).y_label_formatter(&short);
        mesh.x_desc("bytes in a message").y_desc("GB/s").draw()?;
        for (backend, colour) in report.backends().zip(COLOURS.iter().cycle()) {
            let points = results().filter(|it| it.backend == backend).map(|it| point(it));
            chart.draw_series(
                LineSeries::new(points, colour.filled().stroke_width(2)).point_size(2),
            )?;
        }
    }
    page.present()?;
    drop((page, top, panels));
    Ok(svg)
}
