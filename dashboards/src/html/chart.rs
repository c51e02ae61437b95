//! Draws a chart with plotters, once for wide screens and once for narrow ones, so that its text keeps
//! its size. The legend is HTML, where a long name can wrap.

use maud::{Markup, PreEscaped, html};
use plotters::coord::Shift;
use plotters::prelude::*;

use super::axis::Axis;

/// Okabe and Ito's palette, which colour-blind readers can tell apart. Lines differ in their dashes too.
pub(super) const COLOURS: [RGBColor; 7] = [
    RGBColor(0x00, 0x72, 0xb2),
    RGBColor(0xd5, 0x5e, 0x00),
    RGBColor(0x00, 0x9e, 0x73),
    RGBColor(0x00, 0x00, 0x00),
    RGBColor(0xcc, 0x79, 0xa7),
    RGBColor(0xe6, 0x9f, 0x00),
    RGBColor(0x56, 0xb4, 0xe9),
];
/// Each with its CSS name: a dash's length and the gap after it.
const DASHES: [(&str, Option<(u32, u32)>); 3] = [("solid", None), ("dashed", Some((8, 5))), ("dotted", Some((2, 4)))];
const SIZES: [(&str, u32, u32); 2] = [("wide", 880, 270), ("narrow", 370, 250)];
const FONT: (&str, u32) = ("sans-serif", 15);
const EDGE_PX: u32 = 5;
const LEFT_PX: u32 = 66;
const RIGHT_PX: u32 = 26;
const BOTTOM_PX: u32 = 42;
const PIN_ROW_PX: u32 = 13;

pub(super) type Point = (f64, f64);

/// The `n`-th way to draw a line.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct LineStyle(pub(super) usize);

impl LineStyle {
    fn colour(self) -> RGBColor {
        COLOURS[self.0 % COLOURS.len()]
    }

    fn css(self) -> String {
        let RGBColor(red, green, blue) = self.colour();
        format!("#{red:02x}{green:02x}{blue:02x}")
    }
}

pub(super) enum Mark {
    Line(LineStyle, Vec<Point>),
    Dots(LineStyle, Vec<Point>),
    /// Two opposite corners, and how opaque it is.
    Block(LineStyle, [Point; 2], f64),
    /// An unbroken line, whatever the style.
    Whisker(LineStyle, [Point; 2]),
}

/// Moments on the x axis, in a row of their own above the plot.
pub(super) struct Markers {
    pub(super) name: &'static str,
    pub(super) line_style: LineStyle,
    pub(super) shape: MarkerShape,
    pub(super) places: Vec<f64>,
    /// Each also gets a line down through the plot.
    pub(super) is_ruled: bool,
}

#[derive(Debug, Clone, Copy)]
pub(super) enum MarkerShape {
    Triangle,
    Diamond,
    Square,
    Wedge,
    Arrow,
}

impl MarkerShape {
    fn glyph_and_corners(self) -> (&'static str, &'static [(i32, i32)]) {
        match self {
            Self::Triangle => ("▼", &[(-5, -5), (5, -5), (0, 5)]),
            Self::Diamond => ("◆", &[(0, -5), (5, 0), (0, 5), (-5, 0)]),
            Self::Square => ("■", &[(-3, -3), (3, -3), (3, 3), (-3, 3)]),
            Self::Arrow => ("▶", &[(-4, -5), (5, 0), (-4, 5)]),
            Self::Wedge => ("▲", &[(-5, 5), (5, 5), (0, -5)]),
        }
    }
}

pub(super) struct Chart {
    pub(super) title: String,
    pub(super) x: Axis,
    pub(super) y: Axis,
    pub(super) marks: Vec<Mark>,
    pub(super) markers: Vec<Markers>,
    pub(super) legend: Vec<(LineStyle, String)>,
}

type Drawn = Result<(), DrawingAreaErrorKind<std::io::Error>>;

impl Chart {
    pub(super) fn new(title: impl Into<String>, x: Axis, y: Axis, marks: Vec<Mark>) -> Self {
        Self { title: title.into(), x, y, marks, markers: Vec::new(), legend: Vec::new() }
    }

    fn top_px(&self) -> u32 {
        10 + PIN_ROW_PX * self.markers.len() as u32
    }

    fn draw(&self, root: &DrawingArea<SVGBackend<'_>, Shift>) -> Drawn {
        let (width, height) = root.dim_in_pixel();
        let x = self.x.with_ticks((width - EDGE_PX - LEFT_PX - RIGHT_PX).into(), 55.0, false);
        let y = self.y.with_ticks((height - EDGE_PX - BOTTOM_PX - self.top_px()).into(), 26.0, true);
        let mut builder = ChartBuilder::on(root);
        builder.margin(EDGE_PX).margin_top(self.top_px()).margin_right(RIGHT_PX).x_label_area_size(BOTTOM_PX);
        // An axis of names has no title, and needs the room for them.
        builder.y_label_area_size(if y.title.is_empty() { LEFT_PX + 16 } else { LEFT_PX });
        let mut chart = builder.build_cartesian_2d(x.clone(), y.clone())?;
        let mut mesh = chart.configure_mesh();
        mesh.label_style(FONT).axis_desc_style(FONT).bold_line_style(BLACK.mix(0.09)).axis_style(BLACK.mix(0.5));
        if !y.title.is_empty() {
            mesh.y_desc(&y.title);
        }
        mesh.x_desc(&x.title).draw()?;

        for (markers, row) in self.markers.iter().zip(0..) {
            let mut places: Vec<_> =
                markers.places.iter().map(|place| chart.backend_coord(&(*place, y.range.start))).collect();
            places.dedup();
            for (x_px, bottom_px) in places {
                let (y_px, colour) = (8 + PIN_ROW_PX as i32 * row, markers.line_style.colour());
                if markers.is_ruled {
                    root.draw(&PathElement::new([(x_px, y_px), (x_px, bottom_px)], colour.mix(0.45)))?;
                }
                let corners =
                    markers.shape.glyph_and_corners().1.iter().map(|(right, down)| (x_px + right, y_px + down));
                root.draw(&Polygon::new(corners.collect::<Vec<_>>(), colour))?;
            }
        }
        for mark in &self.marks {
            match mark {
                Mark::Line(line_style, points) => {
                    match (DASHES[line_style.0 % DASHES.len()].1, line_style.colour().stroke_width(2)) {
                        (None, style) => chart.draw_series(LineSeries::new(points.clone(), style)),
                        (Some((dash, gap)), style) => {
                            chart.draw_series(DashedLineSeries::new(points.clone(), dash, gap, style))
                        }
                    }
                }
                Mark::Dots(line_style, points) => {
                    chart.draw_series(points.iter().map(|point| Circle::new(*point, 3, line_style.colour().filled())))
                }
                Mark::Block(line_style, corners, opacity) => {
                    chart.draw_series([Rectangle::new(*corners, line_style.colour().mix(*opacity).filled())])
                }
                Mark::Whisker(line_style, ends) => {
                    chart.draw_series([PathElement::new(*ends, line_style.colour().stroke_width(2))])
                }
            }?;
        }
        root.present()
    }

    fn svg(&self, width: u32, height: u32) -> PreEscaped<String> {
        let mut svg = String::new();
        let drawn = self.draw(&SVGBackend::with_string(&mut svg, (width, height + self.top_px())).into_drawing_area());
        drawn.expect("memory takes any drawing");
        // plotters escapes the text that it draws. In HTML an SVG needs no namespace, and so no address.
        PreEscaped(svg.replacen(" xmlns=\"http://www.w3.org/2000/svg\"", "", 1))
    }

    pub(super) fn figure(&self) -> Markup {
        html! {
            figure {
                figcaption { (self.title) }
                @if self.legend.len() + self.markers.len() > 0 {
                    ul .legend {
                        @for (line_style, name) in &self.legend {
                            li { i style={ "border-top: 3px " (DASHES[line_style.0 % DASHES.len()].0) " " (line_style.css()) } {} (name) }
                        }
                        @for markers in &self.markers {
                            li { b style={ "color: " (markers.line_style.css()) } { (markers.shape.glyph_and_corners().0) } (markers.name) }
                        }
                    }
                }
                @for (class, width, height) in SIZES {
                    div class=(class) role="img" aria-label=(self.title) { (self.svg(width, height)) }
                }
            }
        }
    }
}
